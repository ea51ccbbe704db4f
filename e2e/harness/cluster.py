"""The guest as a Kubernetes cluster of one node."""

import json
import shlex

from harness.guest import until
from harness.host import IMAGE, SLEEP
from support.workloads import use

SOURCES = {"kubelet": 1, "kubernetes": 1, "nvidia": 1}
WHOLE, SLICE = {"nvidia.com/gpu": 1}, {"nvidia.com/gpu.shared": 1}
CGROUP_DRIVERS = {"v1": "cgroupfs", "v2": "systemd"}
_HANDSHAKES = 10
STATIC_POD = "/etc/k8s/static/.pod.json"


def container(name="main", limits=None, use=None, **more):
    """It sleeps. `use` is the USE of `Host.use_cards`."""
    env = [{"name": "USE", "value": use}] if use else []
    return {"name": name, "image": SLEEP, "env": env, "resources": {"limits": limits or {}}} | more


def pod(name, *containers, **spec):
    spec |= {"containers": containers, "automountServiceAccountToken": False}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


class Cluster:
    def __init__(self, host):
        self.host = host
        host.run(f"/repo/e2e/guest/kubernetes.sh {CGROUP_DRIVERS[host.cgroup]}", seconds=1200)

    def kubectl(self, arguments, stdin=""):
        """While pods start, the emulated API server can miss kubectl's 10 s for a handshake."""
        for _ in range(_HANDSHAKES - 1):
            try:
                return self.host.run(f"kubectl {arguments}", stdin)
            except AssertionError as error:
                if "TLS handshake timeout" not in str(error):
                    raise
        return self.host.run(f"kubectl {arguments}", stdin)

    def get(self, what):
        return json.loads(self.kubectl(f"get {what} -o json"))

    def create(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create --validate=false -f -", json.dumps(listing))

    def wait(self, what, condition="condition=Ready"):
        self.kubectl(f"wait {what} --for={shlex.quote(condition)} --timeout=5m")

    def start_static(self, manifest):
        """The kubelet would read a draft that is not hidden."""
        self.host.run(
            f"cat > {STATIC_POD}; mv {STATIC_POD} /etc/k8s/static/pod", json.dumps(manifest)
        )

    def clear(self):
        self.host.run("rm -f /etc/k8s/static/*")
        self.kubectl("delete pods,resourceclaims --all")

    def install(self, *settings):
        """As docs/on-kubernetes.md says for a cluster with no Prometheus Operator."""
        repository, tag = IMAGE.split(":")
        values = ",".join([f"image.repository={repository}", f"image.tag={tag}", *settings])
        self.kubectl("apply --validate=false -f /repo/deploy/namespace.yaml")
        release = "gpucollect /repo/deploy/helm --namespace gpucollect"
        self.host.run(
            f"helm upgrade --install {release} --reset-values --set {shlex.quote(values)}"
        )

    def publish_services(self):
        """Give each Service the name that a cluster's DNS would."""
        line = "{spec[clusterIP]} {metadata[name]}.{metadata[namespace]}.svc.cluster.local\n"
        services = self.get("services --all-namespaces")["items"]
        self.host.write("/etc/k8s/hosts/services", "".join(map(line.format_map, services)))

    def agent(self, component="nvidia"):
        """The agent's pod, once it is ready."""

        def ready():
            pods = self.get(f"pods -n gpucollect -l app.kubernetes.io/component={component}")
            assert [is_ready(one) for one in pods["items"]] == [True]
            return pods["items"][0]

        return until(ready)

    def scraper(self, component="nvidia"):
        address = self.agent(component)["status"]["podIP"]
        return lambda: self.host.scrape(f"{address}:19400")

    def shows(self, expected):
        """The NVIDIA agent's first scrape in which every source is up and `use` is as expected."""
        scrape = self.scraper()

        def check():
            series = scrape()
            assert series.by("source", "source_up") == SOURCES
            assert use(series) == expected
            return series

        return until(check)

    def card_of(self, name):
        """The kubelet picks any free card. Its checkpoint, which no agent reads, says which."""
        uid = self.get(f"pod {name}")["metadata"]["uid"]
        text = self.host.run("cat /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
        (entry,) = (e for e in json.loads(text)["Data"]["PodDeviceEntries"] if e["PodUID"] == uid)
        ((device,),) = entry["DeviceIDs"].values()
        return int(device[-1])

    def record(self, name, **chosen):
        """As `Host.record`, with what the agent sees: its own view of the groups, and replies."""
        if not self.host.recording:
            return
        enter = 'nsenter --cgroup --target "$(pgrep -of "[g]pucollect serve --in-cluster")"'
        processes = [
            one | {"cgroup": self.host.run(f"{enter} cat /proc/{one['pid']}/cgroup")}
            for one in self.host.processes
        ]
        replies = json.loads(self.host.run("python3 /repo/e2e/guest/pod_resources.py"))
        objects = self.get("nodes,pods,resourceclaims,resourceslices")["items"]
        seen = {"chosen": chosen, "processes": processes, "kubelet": replies, "objects": objects}
        self.host.save(name, seen)


def is_ready(pod):
    statuses = pod["status"].get("containerStatuses", [{"ready": False}])
    return "deletionTimestamp" not in pod["metadata"] and all(one["ready"] for one in statuses)
