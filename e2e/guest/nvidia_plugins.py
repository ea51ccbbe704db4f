"""Stand-ins for NVIDIA's device plugin and DRA driver, as the kubelet meets them.

Cards 0 to 4 are whole, card 5 is time-sliced, and nvidia.yaml gives cards 6 and 7 to DRA.
"""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

PLUGINS = "unix:///var/lib/kubelet/device-plugins"
DRA_SOCKET = "/var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock"
UUID = "GPU-5eed0000-0000-4000-8000-{:012x}".format
RESOURCES = {
    "gpu": [UUID(card) for card in range(5)],
    "gpu.shared": [f"{UUID(5)}::{replica}" for replica in range(8)],
}
unary = grpc.unary_unary_rpc_method_handler


def field(number, *parts):
    """A length-delimited protobuf field of under 16 KiB, which is all that these APIs need."""
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *size]) + data


def strings(*values):
    """A message whose first fields are these."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def serve(address, services):
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    server.add_insecure_port(address)
    server.start()
    return server


def allocate(request, context):
    """The kubelet asks for one container at a time."""
    cards = sorted(set(re.findall(rb"GPU-[0-9a-f-]{36}", request)))
    return field(1, field(1, strings("NVIDIA_VISIBLE_DEVICES", b",".join(cards))))


def device_plugin(name, ids):
    def watch(request, context):
        yield b"".join(field(1, strings(one, "Healthy")) for one in ids)
        gone = threading.Event()
        context.add_callback(gone.set)
        gone.wait()

    methods = {
        "GetDevicePluginOptions": unary(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(watch),
        "Allocate": unary(allocate),
    }
    server = serve(f"{PLUGINS}/{name}.sock", {"v1beta1.DevicePlugin": methods})
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"{PLUGINS}/kubelet.sock", options) as channel:
        register = channel.unary_unary("/v1beta1.Registration/Register")
        register(strings("v1beta1", f"{name}.sock", f"nvidia.com/{name}"), timeout=60)
    return server


def claim_uids(request):
    return [uid.decode() for uid in re.findall(rb"\x12\x24([0-9a-f-]{36})", request)]


def prepared(result):
    cdi_name = f"k8s.gpu.nvidia.com/claim={result['device']}"
    return field(1, strings(result["request"], result["pool"], result["device"], cdi_name))


def prepare(request, context):
    listing = json.loads(subprocess.check_output(["kubectl", "get", "resourceclaims", "-Aojson"]))
    claims = {claim["metadata"]["uid"]: claim for claim in listing["items"]}
    reply = b""
    for uid in claim_uids(request):
        results = claims[uid]["status"]["allocation"]["devices"]["results"]
        reply += field(1, field(1, uid), field(2, *map(prepared, results)))
    return reply


def unprepare(request, context):
    return b"".join(field(1, strings(uid, "")) for uid in claim_uids(request))


def dra_driver():
    info = strings("DRAPlugin", "gpu.nvidia.com", DRA_SOCKET, "v1.DRAPlugin")
    services = {
        "pluginregistration.Registration": {
            "GetInfo": unary(lambda *_: info),
            "NotifyRegistrationStatus": unary(lambda *_: b""),
        },
        "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
            "NodePrepareResources": unary(prepare),
            "NodeUnprepareResources": unary(unprepare),
        },
    }
    return serve(f"unix://{DRA_SOCKET}", services)


servers = [dra_driver(), *(device_plugin(name, ids) for name, ids in RESOURCES.items())]
servers[0].wait_for_termination()
