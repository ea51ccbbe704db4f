"""Prints the bytes of the kubelet's replies in hexadecimal, by the name of the call."""

import json

import grpc

SOCKET = "unix:///var/lib/kubelet/pod-resources/kubelet.sock"

with grpc.insecure_channel(SOCKET, [("grpc.default_authority", "localhost")]) as channel:
    replies = {
        name: channel.unary_unary(f"/v1.PodResourcesLister/{name}")(b"", timeout=60).hex()
        for name in ("List", "GetAllocatableResources")
    }
print(json.dumps(replies))
