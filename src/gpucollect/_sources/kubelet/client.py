"""Call the kubelet's PodResourcesLister."""

import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from msgspec.structs import replace

from gpucollect._model.problems import GIVE_THE_SOCKET, ProblemError
from gpucollect._model.records import Reading, Supply
from gpucollect._sources.kubelet.reading import to_reading, to_supplies
from gpucollect._vendors.table import VendorTable

_SERVICE = "/v1.PodResourcesLister/"
# What the plugins offer changes rarely, and can be a long reply.
_SUPPLY_SECONDS = 60.0
_RATE_LIMIT_PAUSE_SECONDS = 0.15
_OPTIONS = (
    # Some servers refuse the authority that gRPC makes of a socket's path.
    ("grpc.default_authority", "localhost"),
    # A plugin that advertises an ID for each unit of memory passes gRPC's usual 4 MiB.
    ("grpc.max_receive_message_length", 64 << 20),
    # Or a new channel would inherit the last one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)
# The fields that we read, by number. Generated code would tie us to one protobuf release.
_MESSAGES = {
    "Reply": {1: "pod_resources Pod*"},
    "Allocatable": {1: "devices Devices*"},
    "Pod": {1: "name string", 2: "namespace string", 3: "containers Container*"},
    "Container": {1: "name string", 2: "devices Devices*", 5: "dynamic_resources Claim*"},
    "Devices": {1: "resource_name string", 2: "device_ids string*"},
    "Claim": {2: "claim_name string", 4: "claim_resources Claimed*"},
    "Claimed": {2: "driver_name string", 4: "device_name string", 5: "share_id string"},
}


class Kubelet:
    """Asks the kubelet, on a new channel each time, since a restarted one makes a new socket."""

    def __init__(self, path: Path, vendors: VendorTable) -> None:
        self._path = path
        self._vendors = vendors
        self._reply_class, self._allocatable_class = _reply_classes()
        self._supplies: tuple[Supply, ...] = ()
        self._supplies_due = 0.0

    def read(self, timeout: float) -> Reading:
        deadline = time.monotonic() + timeout
        path = self._path / "kubelet.sock" if self._path.is_dir() else self._path
        if not path.is_socket():
            raise _unreachable(f"{path} is no socket; mount the kubelet's pod-resources folder")
        if not os.access(path, os.W_OK):
            raise _unreachable(f"{path}: permission denied; the kubelet's socket needs root")
        try:
            with grpc.insecure_channel(f"unix://{quote(str(path))}", _OPTIONS) as channel:
                reply = _call(channel, "List", self._reply_class, deadline)
                if time.monotonic() >= self._supplies_due:
                    self._renew_supplies(channel, deadline)
                return replace(to_reading(reply, self._vendors), supplies=self._supplies)
        except grpc.RpcError as error:
            self._supplies_due = 0.0  # A kubelet that has restarted may offer other devices.
            kind = _unreachable if error.code() == grpc.StatusCode.UNAVAILABLE else RuntimeError
            raise kind(f"{path}: {error.code().name}: {error.details()}") from None

    def close(self) -> None:
        """No channel stays open."""

    def _renew_supplies(self, channel: grpc.Channel, deadline: float) -> None:
        """Without them the holders still stand, though replicas have no size."""
        self._supplies, self._supplies_due = (), time.monotonic() + _SUPPLY_SECONDS
        try:
            reply = _call(channel, "GetAllocatableResources", self._allocatable_class, deadline)
            self._supplies = to_supplies(reply, self._vendors)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                self._supplies_due = 0.0


def _call(channel: grpc.Channel, method: str, reply_class: Any, deadline: float) -> Any:
    call: Any = channel.unary_unary(_SERVICE + method, response_deserializer=reply_class.FromString)
    try:
        return call(b"", timeout=deadline - time.monotonic())
    except grpc.RpcError as error:
        # The kubelet's rate limit is shared with every other agent on the node.
        is_limited = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        if not is_limited or deadline - time.monotonic() < 2 * _RATE_LIMIT_PAUSE_SECONDS:
            raise
    time.sleep(_RATE_LIMIT_PAUSE_SECONDS)
    return call(b"", timeout=deadline - time.monotonic())


def _unreachable(message: str) -> RuntimeError:
    return ProblemError(message, code="unreachable", fix=GIVE_THE_SOCKET)


def _reply_classes() -> list[Any]:
    """In a pool of its own, so that it cannot clash with a host daemon's copy of the API."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="pod_resources.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            name, kind = declaration.removesuffix("*").split()
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_REPEATED if declaration.endswith("*") else field.LABEL_OPTIONAL,
                type=field.TYPE_STRING if kind == "string" else field.TYPE_MESSAGE,
                type_name=None if kind == "string" else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    replies = map(pool.FindMessageTypeByName, ("Reply", "Allocatable"))
    return list(map(message_factory.GetMessageClass, replies))
