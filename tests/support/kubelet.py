"""A real gRPC server on a Unix socket that answers as the kubelet does."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory


@cache
def _response_class():
    """Compiled by protoc, so that it shares nothing with the client's own descriptors."""
    with tempfile.NamedTemporaryFile() as output:
        flags = (f"-I{Path(__file__).parent}", f"--descriptor_set_out={output.name}")
        command = [sys.executable, "-m", "grpc_tools.protoc", *flags, "pod_resources.proto"]
        subprocess.run(command, check=True)
        (file,) = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("v1.ListResponse"))


def holding(pod, *ids, resource="nvidia.com/gpu", container="main", claimed=()):
    """Each ID is an entry of its own, as on a node with several NUMA nodes."""
    topology = {"nodes": [{"ID": 1}]}
    devices = [{"resource_name": resource, "device_ids": [i], "topology": topology} for i in ids]
    own = {"name": container, "devices": devices, "cpu_ids": [1, 2]}
    own["dynamic_resources"] = [{"claim_name": "c", "claim_resources": list(claimed)}]
    return {"name": pod, "namespace": "team", "containers": [{"name": "logs"}, own]}


class Kubelet:
    """Serves `pods`, after failing once with each code in `failures`."""

    def __init__(self):
        # A socket's path can have only about 100 characters, which pytest's folders pass.
        self._folder = tempfile.TemporaryDirectory(prefix="a kubelet%")
        self.socket = Path(self._folder.name) / "kubelet.sock"
        self.pods, self.failures = [], []
        self._class = _response_class()

    def start(self):
        handler = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", handler)
        self._server = grpc.server(ThreadPoolExecutor(2), [service])
        self._server.add_insecure_port("unix://" + str(self.socket).replace("%", "%25"))
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _list(self, request, context):
        if self.failures:
            context.abort(self.failures.pop(0), "rejected by rate limit")
        reply = json_format.ParseDict({"pod_resources": self.pods}, self._class())
        return reply.SerializeToString()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._folder.cleanup()
