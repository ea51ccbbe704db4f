"""A real gRPC server on a Unix socket that answers as the kubelet does."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory


@cache
def _messages():
    """Compiled by protoc, so that it shares nothing with the client's own descriptors."""
    with tempfile.NamedTemporaryFile() as output:
        flags = (f"-I{Path(__file__).parent}", f"--descriptor_set_out={output.name}")
        command = [sys.executable, "-m", "grpc_tools.protoc", *flags, "pod_resources.proto"]
        subprocess.run(command, check=True)
        (file,) = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _encoded(name, fields):
    kind = message_factory.GetMessageClass(_messages().FindMessageTypeByName(f"v1.{name}"))
    return json_format.ParseDict(fields, kind()).SerializeToString()


def holding(pod, *ids, resource="nvidia.com/gpu", container="main", claimed=()):
    """Each ID is an entry of its own, as on a node with several NUMA nodes."""
    topology = {"nodes": [{"ID": 1}]}
    devices = [{"resource_name": resource, "device_ids": [i], "topology": topology} for i in ids]
    own = {"name": container, "devices": devices, "cpu_ids": [1, 2]}
    own["dynamic_resources"] = [{"claim_name": "c", "claim_resources": list(claimed)}]
    return {"name": pod, "namespace": "team", "containers": [{"name": "logs"}, own]}


class Kubelet:
    """Serves `pods`, after failing once with each code in `failures`.

    `offers` has each resource's IDs. Without any, it answers as a kubelet that lacks that call.
    A call that `recorded` names gets those bytes instead.
    """

    def __init__(self):
        # A socket's path can have only about 100 characters, which pytest's folders pass.
        self._folder = tempfile.TemporaryDirectory(prefix="a kubelet%")
        self.socket = Path(self._folder.name) / "kubelet.sock"
        self.pods, self.failures, self.offers = [], [], {}
        self.recorded = {}
        _messages()

    def start(self):
        calls = {"List": self._list, "GetAllocatableResources": self._allocatable}
        calls = {name: partial(self._answer, name, call) for name, call in calls.items()}
        handler = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in calls.items()}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", handler)
        self._server = grpc.server(ThreadPoolExecutor(2), [service])
        self._server.add_insecure_port("unix://" + str(self.socket).replace("%", "%25"))
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _answer(self, name, call, request, context):
        return self.recorded[name] if name in self.recorded else call(request, context)

    def _list(self, request, context):
        if self.failures:
            context.abort(self.failures.pop(0), "rejected by rate limit")
        return _encoded("ListResponse", {"pod_resources": self.pods})

    def _allocatable(self, request, context):
        if not self.offers:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown method")
        devices = [{"resource_name": name, "device_ids": ids} for name, ids in self.offers.items()]
        return _encoded("AllocatableResponse", {"devices": devices})

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._folder.cleanup()
