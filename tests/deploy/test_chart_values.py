"""What the chart makes of its values: the released ones, more agents, and other platforms."""

import re
from importlib.metadata import version

import pytest
import yaml

from support.chart import CHART, RELEASED, pod_of, rendered, values_file
from support.cli import run
from support.docs import blocks
from support.programs import ROOT

NVIDIA = "DaemonSet", "gpucollect-nvidia"
SCC = "SecurityContextConstraints", "gpucollect-gpucollect"
OPENSHIFT = "--api-versions=security.openshift.io/v1"
EVERY_RELEASED_VALUE = """
image: {repository: r/g, tag: "1", pullPolicy: Always, pullSecrets: [pull]}
agents:
  schemas: [native, dcgm]
  extraArgs: [--timeout=3]
  tolerations: [{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 3000000}]
  priorityClassName: high
  resources: {limits: {cpu: 1}}
nvidia:
  nodeSelector: {pool: gpu}
  runtimeClassName: other
  extraArgs: [--interval=5]
  host: {hamiCore: /a, driverLibraries: /b, privileged: true}
ascend:
  enabled: true
  nodeSelector: {pool: npu}
  extraArgs: [--interval=6]
  npuExporter: {namespace: npu, selector: {a: b}, port: 9000}
  podLabels: {team: x}
cluster:
  enabled: true
  prometheusUrl: http://p:9090
  schemas: [webui]
  extraArgs: [--timeout=7]
  nodeSelector: {pool: cpu}
  tolerations: [{key: b, operator: Exists}]
rbac: {dra: false}
tls: {secretName: tls, serverName: s}
plugins: {packages: [acme], pipArgs: [--no-index]}
extraEnv: [{name: A, value: b}]
extraVolumes: [{name: ca, secret: {secretName: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /ca}]
podAnnotations: {a: b}
serviceMonitor: {enabled: true, interval: 1m, honorLabels: false, labels: {a: b}}
"""


def without_what_is_new(pod):
    """The NVIDIA agent now counts its restarts, and leaves a node that the Operator has paused."""
    (container,) = pod["containers"]
    for owner, key in ((pod, "volumes"), (container, "volumeMounts"), (container, "env")):
        new = ("gpucollect-restarts", "GPUCOLLECT_RESTART_DIR")
        owner[key] = [item for item in owner[key] if item["name"] not in new]
        if not owner[key]:
            del owner[key]
    (required,) = pod["affinity"]["nodeAffinity"].values()
    for term in required["nodeSelectorTerms"]:
        term["matchExpressions"] = [e for e in term["matchExpressions"] if e["operator"] != "NotIn"]
    if required["nodeSelectorTerms"] == [{"matchExpressions": []}]:
        del pod["affinity"]


@pytest.mark.parametrize(
    "values",
    [
        "{}",
        "{ascend: {enabled: true}, cluster: {enabled: true}}",
        "nvidia: {nodeLabels: null, runtimeClassName: '', host: {pid: false, podResources: ''}}",
        "nvidia: {nodeLabels: {gpu: null, mine: ''}}",
        EVERY_RELEASED_VALUE,
    ],
    ids=["default", "presets", "no host", "labels", "everything"],
)
def test_released_values_give_what_they_gave(tmp_path, values):
    flag = values_file(tmp_path, yaml.safe_load(values))
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    now = yaml.safe_dump(list(rendered(flag).values())).replace(version, "0.3.0")
    now = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load(now)}
    then = rendered(flag, chart=RELEASED)
    without_what_is_new(pod_of(now[NVIDIA]))
    for objects in (now, then):
        pod_of(objects[NVIDIA])["containers"][0]["env"].sort(key=lambda item: item["name"])
    assert now == then


def test_an_extra_agent_keeps_its_values_to_itself(tmp_path):
    shared = yaml.safe_load(EVERY_RELEASED_VALUE)
    words = ['--a=it\'s "so": #1', "two words", "{{ .Values }}", "true", "a\nb", ""]
    acme = {
        "nodeSelector": {"acme": "true"},
        "image": {"repository": "r/acme"},
        "packages": ["acme-gpu>=1; python_version > '3'"],
        "extraArgs": words,
        "extraEnv": [{"name": "B", "value": "1"}],
        "extraVolumes": [{"name": "dev", "hostPath": {"path": "/dev/acme"}}],
        "extraVolumeMounts": [{"name": "dev", "mountPath": "/dev/acme"}],
        "host": {"pid": True, "podResources": "/k"},
        "tolerations": [],
        "resources": {"limits": {"memory": "1Gi"}},
    }
    objects = rendered(values_file(tmp_path, shared | {"extraAgents": {"acme": acme}}))
    pod = pod_of(objects.pop(("DaemonSet", "gpucollect-acme")))
    assert objects == rendered(values_file(tmp_path, shared))

    (container,), (pip,) = pod["containers"], pod["initContainers"]
    assert (pod["nodeSelector"], pod["hostPID"]) == ({"acme": "true"}, True)
    assert pod.keys().isdisjoint({"tolerations", "affinity", "runtimeClassName"})
    assert (container["image"], pip["image"]) == ("r/acme:1", "r/acme:1")
    assert container["resources"] == acme["resources"]
    assert container["args"][5:11] == words
    assert container["args"][-1] == "--timeout=3"
    assert pip["args"] == ["--no-index", "acme", *acme["packages"]]
    assert [item["name"] for item in container["env"]] == ["NODE_NAME", "PYTHONUSERBASE", "A", "B"]
    for items in (pod["volumes"], container["volumeMounts"]):
        assert [item["name"] for item in items] == ["ca", "dev", "pod-resources", "web", "plugins"]
    assert container["securityContext"]["runAsUser"] == 0
    assert "privileged" not in container["securityContext"]


def test_null_means_not_given(tmp_path):
    example = (CHART / "values.yaml").read_text().partition("extraAgents: {}\n")[2]
    lines = example.partition("\n\n")[0].splitlines()
    every_field = yaml.safe_load("\n".join(line[1:] for line in lines))["acme"]
    agents = {"gone": None, "off": {"enabled": False}, "full": every_field}
    nulls = rendered(
        values_file(tmp_path, {"extraAgents": agents | {"a": dict.fromkeys(every_field)}})
    )
    assert nulls == rendered(values_file(tmp_path, {"extraAgents": {"full": every_field, "a": {}}}))
    names = {name for kind, name in nulls if kind == "DaemonSet"}
    assert names == {"gpucollect-a", "gpucollect-full", "gpucollect-nvidia"}


@pytest.mark.parametrize(
    ("agents", "cause"),
    [
        *(({name: {}}, f'"{name}" is taken') for name in ("nvidia", "ascend", "cluster")),
        *(({name: {}}, "lower-case") for name in ("Acme", "a_b", "a.b", "a-", "", "a\n", "a" * 64)),
        ({"a": {"args": []}}, "'args' not allowed"),
        ({"a": {"host": {"driverLibraries": "/b"}}}, "needs extraAgents.a.host.privileged"),
        ({"a": {"podLabels": {"app.kubernetes.io/component": "b"}}}, "the chart sets"),
        ({"a": {"podLabels": {"app.kubernetes.io/version": "1"}}}, "the chart sets"),
        ({"a": {"packages": ["p"], "extraVolumes": [{"name": "plugins"}]}}, "two volumes"),
    ],
)
def test_agents_that_cannot_work_are_refused(tmp_path, agents, cause):
    with pytest.raises(AssertionError, match=cause):
        rendered(values_file(tmp_path, {"extraAgents": agents}))


def test_the_manuals_values_are_accepted(tmp_path):
    (example,) = blocks((ROOT / "docs/on-kubernetes.md").read_text(), "yaml")
    objects = rendered(values_file(tmp_path, yaml.safe_load(example)))
    assert sum(kind == "DaemonSet" for kind, _ in objects) == 3


def test_only_the_nvidia_agent_asks_the_nri_plugin_for_cards():
    objects = rendered("--set=nvidia.injection=nri,ascend.enabled=true")
    (container,) = pod_of(objects[NVIDIA])["containers"]
    key = f"nvidia.cdi.k8s.io/container.{container['name']}"
    asked = {
        name: o["spec"]["template"]["metadata"]["annotations"].get(key)
        for (kind, name), o in objects.items()
        if kind == "DaemonSet"
    }
    assert asked == {NVIDIA[1]: "management.nvidia.com/gpu=all", "gpucollect-ascend": None}
    assert not any(variable["name"].startswith("NVIDIA_") for variable in container["env"])


def test_a_constraint_is_made_on_openshift_alone():
    assert SCC not in rendered()
    assert SCC not in rendered(OPENSHIFT, "--set=openshift.enabled=false")
    assert rendered("--set=openshift.enabled=true") == rendered(OPENSHIFT)


@pytest.mark.parametrize(
    "values",
    [
        "{}",
        "{nvidia: {enabled: false}, ascend: {enabled: true}}",
        "{nvidia: {enabled: false}, extraAgents: {a: {extraVolumes: [{name: a, nfs: {}}]}}}",
        "{nvidia: {enabled: false}, extraAgents: {a: {host: {pid: true}}}}",
        EVERY_RELEASED_VALUE,
    ],
    ids=["default", "ascend", "a volume", "PIDs", "everything"],
)
def test_the_constraint_allows_what_the_pods_ask_for_and_no_more(tmp_path, values):
    objects = rendered(OPENSHIFT, values_file(tmp_path, yaml.safe_load(values)))
    allowed = objects[SCC]
    pods = [pod_of(o) for (kind, _), o in objects.items() if kind in ("DaemonSet", "Deployment")]
    contexts = [pod["containers"][0]["securityContext"] for pod in pods]
    kinds = [{key for volume in pod.get("volumes", ()) for key in volume} for pod in pods]
    needed = set().union(*kinds) - {"name"}
    assert {f"system:serviceaccount:gpucollect:{pod['serviceAccountName']}" for pod in pods} == {
        *allowed["users"]
    }
    harmless = {"configMap", "downwardAPI", "emptyDir", "projected", "secret"}
    assert set(allowed["volumes"]) == needed | harmless
    assert allowed["allowHostDirVolumePlugin"] == ("hostPath" in needed)
    assert allowed["allowHostPID"] == any(pod.get("hostPID") for pod in pods)
    assert allowed["allowPrivilegedContainer"] == any("privileged" in one for one in contexts)
    for pod, context, own in zip(pods, contexts, kinds, strict=True):
        uses_host = pod.get("hostPID") or "hostPath" in own
        assert context.get("seLinuxOptions") == ({"type": "spc_t"} if uses_host else None)


@pytest.mark.parametrize(
    ("name", "source", "label"),
    [
        ("amd", "amdgpu", "feature.node.kubernetes.io/amd-gpu"),
        ("intel", "intel-gpu", "intel.feature.node.kubernetes.io/gpu"),
    ],
)
def test_on_a_mixed_node_only_their_own_agent_reads_amds_or_intels_cards(name, source, label):
    flags = "amd.enabled=true,intel.enabled=true,ascend.enabled=true,extraAgents.acme.enabled=true"
    objects = rendered(f"--set={flags}", OPENSHIFT)
    pods = {key[1]: pod_of(item) for key, item in objects.items() if key[0] == "DaemonSet"}
    readers = [
        n for n, p in pods.items() if f"--disable={source}" not in p["containers"][0]["args"]
    ]
    assert (len(pods), readers) == (5, [f"gpucollect-{name}"])

    pod = pods[readers[0]]
    (container,) = pod["containers"]
    assert label in str(pod["affinity"])
    assert pod["hostPID"] is container["securityContext"]["privileged"] is True
    assert objects[SCC]["allowPrivilegedContainer"]
    assert "--kubelet.socket=/host/pod-resources/kubelet.sock" in container["args"]
    listed = run("plugins", *(word for word in container["args"] if word.startswith("--disable")))
    assert re.search(rf"source {source} +inactive +no card", listed.stdout)


def test_an_extra_agent_may_be_called_amd_unless_the_charts_own_is_on():
    assert ("DaemonSet", "gpucollect-amd") in rendered("--set=extraAgents.amd.enabled=true")
    with pytest.raises(AssertionError, match="is taken"):
        rendered("--set=extraAgents.amd.enabled=true,amd.enabled=true")


def test_the_history_gets_a_volume_that_outlives_the_release():
    on = "--set=cluster.enabled=true,cluster.history.enabled=true"
    objects = rendered(on, OPENSHIFT)
    claim = objects["PersistentVolumeClaim", "gpucollect-history"]
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert "persistentVolumeClaim" in objects[SCC]["volumes"]
    pod = objects["Deployment", "gpucollect-cluster"]["spec"]["template"]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    assert volume["persistentVolumeClaim"] == {"claimName": "gpucollect-history"}
    assert pod["securityContext"]["fsGroup"] == container["securityContext"]["runAsGroup"]
    path = f"{container['volumeMounts'][0]['mountPath']}/history.db"
    assert {"name": "GPUCOLLECT_HISTORY_FILE", "value": path} in container["env"]
    own = rendered(on, "--set=cluster.history.existingClaim=mine")
    assert not any(kind == "PersistentVolumeClaim" for kind, _ in own)


@pytest.mark.parametrize(
    ("values", "image"),
    [
        ("repository=r:5000/a", f"r:5000/a:{version('gpucollect')}"),
        ("repository=r:5000/a:1.0", "r:5000/a:1.0"),
        ("repository=r/a@sha256:abcd", "r/a@sha256:abcd"),
        ("repository=r/a:1.0@sha256,image.tag=abcd", "r/a:1.0@sha256:abcd"),
    ],
)
def test_an_image_gets_the_charts_version_only_if_it_has_no_tag(values, image):
    pod = rendered(f"--set=image.{values}")["DaemonSet", "gpucollect-nvidia"]["spec"]["template"]
    assert pod["spec"]["containers"][0]["image"] == image
