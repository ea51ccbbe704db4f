"""Prints the bytes of the kubelet's List reply, in hexadecimal."""

import grpc

SOCKET = "unix:///var/lib/kubelet/pod-resources/kubelet.sock"

with grpc.insecure_channel(SOCKET, [("grpc.default_authority", "localhost")]) as channel:
    print(channel.unary_unary("/v1.PodResourcesLister/List")(b"", timeout=60).hex(), end="")
