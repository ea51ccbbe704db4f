"""The chart, rendered by Helm, installed on a real API server, and run as its pods would be."""

import json
import ssl
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import pytest
import trustme
import urllib3
import yaml

import gpucollect
from support import GIB
from support.chart import CHART, RELEASED, helm, pod_of, rendered, values_file
from support.cli import Exporter
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, plain_pod
from support.dra import claim, claiming, offer, resource_slice
from support.kubelet import holding
from support.npu import chip
from support.nvml import card, uuid
from support.programs import ROOT, eventually, require

PRESETS = ("--set", "ascend.enabled=true,cluster.enabled=true")
EVERYTHING = (
    *PRESETS,
    *("--values", CHART / "values-kube-prometheus.yaml"),
    *("--set", "tls.secretName=tls,plugins.packages={acme},image.pullSecrets={pull}"),
    *(
        "--set",
        "nvidia.host.hamiCore=/a,nvidia.host.driverLibraries=/b,nvidia.host.privileged=true",
    ),
)
EXTRA = ("--set", "extraAgents.other.extraArgs={--ascend.url=http://exporter}")
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpucollect-gpucollect"
# Where a pod finds its token is all that differs from the installed command.
IN_A_POD = (
    "import os, pathlib, gpucollect._kube.api.kubeconfig as k, gpucollect._cli as c; "
    "k.SERVICE_ACCOUNT = pathlib.Path(os.environ['ACCOUNT']); c.main()"
)


@pytest.mark.parametrize("flags", [(), EVERYTHING], ids=["default", "everything"])
def test_it_passes_lint(flags):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, *flags)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("nvidia.hostPid=false", "hostPid"),
        ("agents.resources.limit.memory=1Gi", "limit"),
        ("nvidia.host.driverLibraries=/lib", "needs nvidia.host.privileged"),
        ("nvidia.injection=cdi", "'runtime', 'nri', 'dra'"),
        ("nvidia.injection=dra,rbac.dra=false", "needs rbac.dra"),
        ("agents.schemas={dcgm},dashboards.enabled=true", "read the native schema"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    with pytest.raises(AssertionError, match=cause):
        rendered("--set", values)


def test_the_plain_manifest_is_in_step():
    _, *objects = yaml.safe_load_all((ROOT / "deploy/gpucollect.yaml").read_text())
    assert objects == list(rendered().values()), "if it is meant, run `make manifest`"
    assert pod_of(objects[-1])["containers"][0]["image"].endswith(f":{gpucollect.__version__}")


def test_the_monitoring_objects_carry_the_shipped_files_and_find_every_pod():
    objects = rendered(*EVERYTHING)
    shipped = yaml.safe_load((ROOT / "deploy/prometheus/rules.yaml").read_text())
    assert objects["PrometheusRule", "gpucollect"]["spec"] == shipped
    for_grafana = (
        o for o in objects.values() if "grafana_dashboard" in o["metadata"].get("labels", ())
    )
    pages = [page for one in for_grafana for page in one["data"].items()]
    assert {name: json.loads(text) for name, text in pages} == {
        path.name: json.loads(path.read_text()) for path in (ROOT / "deploy/grafana").glob("*.json")
    }
    monitor, service = (
        objects["ServiceMonitor", "gpucollect"]["spec"],
        objects["Service", "gpucollect"],
    )
    assert monitor["endpoints"][0]["honorLabels"] is True
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    templates = [o["spec"]["template"] for o in objects.values() if "template" in o.get("spec", ())]
    selector = service["spec"]["selector"].items()
    assert [selector <= t["metadata"]["labels"].items() for t in templates] == [True] * 3


def test_the_ascend_agent_is_led_to_its_own_nodes_exporter_past_the_network_policy():
    objects = rendered(*PRESETS)
    service, agent = (
        objects["Service", "gpucollect-npu-exporter"],
        objects["DaemonSet", "gpucollect-ascend"],
    )
    assert service["spec"]["internalTrafficPolicy"] == "Local"
    url = "http://{name}.{namespace}.svc:8082".format(**service["metadata"])
    assert f"--ascend.url={url}" in pod_of(agent)["containers"][0]["args"]
    assert agent["spec"]["template"]["metadata"]["labels"]["app"] == "prometheus"


@pytest.fixture(scope="module")
def cluster(own_apiserver, tmp_path_factory):
    server = own_apiserver
    config = server.kubeconfig(tmp_path_factory.mktemp("admin"), {"token": server.tokens["admin"]})
    server.as_admin = f"--kubeconfig={config}"
    server.call(
        "POST", "/api/v1/namespaces", yaml.safe_load((ROOT / "deploy/namespace.yaml").read_text())
    )
    server.call("POST", "/api/v1/namespaces", {"metadata": {"name": "npu-exporter"}})
    runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    server.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    helm(
        "install", "gpucollect", CHART, "--namespace=gpucollect", server.as_admin, *PRESETS, *EXTRA
    )
    server.create(
        *(gpu_node(uuid(0)), gpu_pod("shared", uuid(0), 4096), plain_pod("plain")),
        resource_slice("n1", offer("gpu-2", type="gpu", uuid=uuid(2))),
        *(claim("mine", "n1", only="gpu-2"), claiming("claimant", "mine")),
        *(npu_node(0, name="n2"), npu_pod("infer", 0, 16384, on="n2")),
    )
    return server


def installed(cluster, component):
    kind = "deployments" if component == "cluster" else "daemonsets"
    path = f"/apis/apps/v1/namespaces/gpucollect/{kind}/gpucollect-{component}"
    return pod_of(json.loads(cluster.call("GET", path)))


@pytest.fixture
def start(cluster, tmp_path, monkeypatch):
    """Runs a container's own arguments and variables, with its service account's token."""

    @contextmanager
    def run(pod, node, replacements=None):
        (container,) = pod["containers"]
        account = f"/api/v1/namespaces/gpucollect/serviceaccounts/{pod['serviceAccountName']}"
        token = json.loads(cluster.call("POST", f"{account}/token", {"spec": {}}))["status"][
            "token"
        ]
        (tmp_path / "token").write_text(token)
        cluster.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
        place = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": cluster.port}
        own = {variable["name"]: variable.get("value", node) for variable in container["env"]}
        if "GPUCOLLECT_RESTART_DIR" in own:
            writable = [m["mountPath"] for m in container["volumeMounts"] if not m.get("readOnly")]
            assert own["GPUCOLLECT_RESTART_DIR"] in writable
            own["GPUCOLLECT_RESTART_DIR"] = tmp_path
        for name, value in (place | own | {"ACCOUNT": tmp_path}).items():
            monkeypatch.setenv(name, str(value))
        command, *arguments = container["args"]
        assert command == "serve"
        for old, new in ({"=:19400": "=127.0.0.1:0"} | (replacements or {})).items():
            assert any(old in argument for argument in arguments)
            arguments = [argument.replace(old, str(new)) for argument in arguments]
        (tmp_path / "log").write_text("")
        exporter = Exporter(tmp_path / "log", arguments, [sys.executable, "-c", IN_A_POD])
        try:
            exporter.wait_until_listening()
            yield exporter
        finally:
            exporter.stop()

    return run


def test_the_nvidia_agent_works_under_its_own_account(cluster, start, driver, kubelet, tmp_path):
    driver.set(card(0), card(1), card(2))
    kubelet.pods = [holding("plain", uuid(1))]
    pod = installed(cluster, "nvidia")
    (container,) = pod["containers"]
    assert pod["runtimeClassName"] == "nvidia"
    assert not any("/" in name for amounts in container["resources"].values() for name in amounts)
    with start(
        pod, "n1", {container["volumeMounts"][0]["mountPath"]: kubelet.socket.parent}
    ) as agent:
        series = agent.scrape_until(lambda s: len(s.find("container_shares")) == 3)
        held = series.by("pod", "container_memory_allocated_bytes")
        assert held == {"shared": 4 * GIB, "plain": 80 * GIB, "claimant": 80 * GIB}
        assert series.by("source", "source_up") == {"kubelet": 1, "kubernetes": 1, "nvidia": 1}
        assert (tmp_path / "gpucollect-restarts").exists(), "it would not recover a late driver"
        for probe in ("readinessProbe", "livenessProbe"):
            assert agent.get(container[probe]["httpGet"]["path"])


def test_the_ascend_agent_works_under_its_own_account(cluster, start, npu):
    npu.page = chip(0)
    local = {"http://gpucollect-npu-exporter.npu-exporter.svc:8082": npu.url}
    with start(installed(cluster, "ascend"), "n2", local) as agent:
        assert agent.scrape().use("infer")[1:3] == (0.6, "proportional")


def test_an_extra_agent_works_under_the_same_account(cluster, start, npu, driver):
    npu.page = chip(0)
    with start(installed(cluster, "other"), "n2", {"http://exporter": npu.url}) as agent:
        series = agent.scrape()
    assert series.use("infer")[1:3] == (0.6, "proportional")
    assert series.by("source", "source_up") == {"ascend": 1, "kubernetes": 1}


def test_the_cluster_exporter_works_and_needs_each_verb(cluster, start):
    rules = json.loads(cluster.call("GET", ROLE))["rules"]
    grants = [
        {"apiGroups": rule["apiGroups"], "resources": [resource], "verbs": [verb]}
        for rule in rules
        for resource in rule["resources"]
        for verb in rule["verbs"]
    ]
    pod = installed(cluster, "cluster")
    with start(pod, "n2") as exporter:
        assert {*exporter.scrape().by("pod", "container_shares")} == {"shared", "claimant", "infer"}
        assert "cannot" not in exporter.log
    try:
        for grant in grants:
            cluster.call("PATCH", ROLE, {"rules": [other for other in grants if other != grant]})
            with start(pod, "n2") as exporter:
                refusal = f"cannot {grant['verbs'][0]} {grant['resources'][0]}"
                eventually(lambda text=refusal: text in exporter.get("/api/v1/snapshot"))
    finally:
        cluster.call("PATCH", ROLE, {"rules": rules})


def test_tls_is_served_from_the_secret(start, tmp_path):
    objects, authority = rendered("--set", "cluster.enabled=true,tls.secretName=tls"), trustme.CA()
    certificate, folder = authority.issue_cert("127.0.0.1"), tmp_path / "web"
    folder.mkdir()
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    (folder / "web.yml").write_text(objects["ConfigMap", "gpucollect-web"]["data"]["web.yml"])
    context = ssl.create_default_context()
    authority.configure_trust(context)
    pod = pod_of(objects["Deployment", "gpucollect-cluster"])
    with (
        start(
            pod, "n1", {pod["containers"][0]["volumeMounts"][0]["mountPath"]: folder}
        ) as exporter,
        urllib3.PoolManager(ssl_context=context) as http,
    ):
        assert exporter.url.startswith(
            pod["containers"][0]["livenessProbe"]["httpGet"]["scheme"].lower() + ":"
        )
        assert http.request("GET", f"{exporter.url}/-/healthy").status == 200


def test_the_api_server_accepts_every_option_and_the_plain_manifest(cluster, tmp_path):
    names = {name: {} for name in ("123", "true", "null", "1e3", "a" * 63)}
    odd = values_file(tmp_path, {"extraAgents": names})
    everything = yaml.safe_load_all(helm("template", "o" * 53, CHART, *EVERYTHING, odd))
    ours = [item for item in everything if item and "coreos" not in item["apiVersion"]]
    for text in (yaml.safe_dump_all(ours), (ROOT / "deploy/gpucollect.yaml").read_text()):
        command = [
            require("kubectl"),
            cluster.as_admin,
            "apply",
            "--dry-run=server",
            "--filename=-",
        ]
        result = subprocess.run(command, input=text, text=True, capture_output=True)
        assert result.returncode == 0, result.stderr


def test_without_the_host_every_pod_meets_the_restricted_standard(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})

    def is_admitted(workload):
        pod = {"metadata": {"name": "trial"}, "spec": pod_of(workload)}
        reply = cluster.call(
            "POST", "/api/v1/namespaces/strict/pods?dryRun=All", pod, accept=(201, 403)
        )
        return json.loads(reply)["kind"] == "Pod"

    without = ("--set", "nvidia.host.pid=false,nvidia.host.podResources=,plugins.packages={acme}")
    workloads = [o for (kind, _), o in rendered(*PRESETS, *without).items() if kind[0] == "D"]
    assert list(map(is_admitted, workloads)) == [True] * 3
    assert not is_admitted(rendered()["DaemonSet", "gpucollect-nvidia"])


@pytest.mark.parametrize("reuse", ["--reuse-values", "--reset-then-reuse-values"])
def test_a_released_install_can_be_upgraded(cluster, reuse):
    """The server refuses a changed selector, and --reuse-values leaves out every new default."""
    release = ("old", "--namespace=gpucollect", cluster.as_admin)
    helm("install", *release, RELEASED, *PRESETS)
    try:
        helm("upgrade", *release, CHART, reuse, *EXTRA)
        path = "/apis/apps/v1/namespaces/gpucollect/daemonsets/old-gpucollect-"
        for name, generation in (("nvidia", 2), ("other", 1)):
            workload = json.loads(cluster.call("GET", path + name))
            assert workload["metadata"]["generation"] == generation
    finally:
        helm("uninstall", *release)


@pytest.mark.parametrize("injection", ["nri", "dra"])
def test_without_nvidias_runtime_its_class_is_not_asked_for(cluster, injection):
    release = ("new", "--namespace=gpucollect", cluster.as_admin)
    helm("install", *release, CHART, f"--set=nvidia.injection={injection}")
    try:
        path = "/apis/apps/v1/namespaces/gpucollect/daemonsets/new-gpucollect-nvidia"
        pod = pod_of(json.loads(cluster.call("GET", path)))
        assert "runtimeClassName" not in pod
        if injection == "dra":
            (wanted,) = pod["resourceClaims"]
            assert pod["containers"][0]["resources"]["claims"] == [{"name": wanted["name"]}]
            path = "/apis/resource.k8s.io/v1/namespaces/gpucollect/resourceclaimtemplates/"
            template = json.loads(cluster.call("GET", path + wanted["resourceClaimTemplateName"]))
            (request,) = template["spec"]["spec"]["devices"]["requests"]
            assert request["exactly"]["adminAccess"] is True
    finally:
        helm("uninstall", *release)


def test_the_nvidia_agent_leaves_a_node_that_the_operator_has_paused(cluster):
    upgrade = "paused-for-driver-upgrade"
    nodes = {
        "plain": {},
        "older": {"dcgm-exporter": "true"},
        "older-upgrade": {"dcgm-exporter": upgrade},
        "newer": {"client": "true", "dcgm-exporter": "false"},
        "newer-upgrade": {"client": upgrade, "dcgm-exporter": "false"},
        "newer-mig": {"client": "paused-for-mig-change"},
        "newer-barred": {"client": "false"},
        "dra": {"dra-validator": "true"},
        "dra-upgrade": {"dra-validator": upgrade},
    }

    def chosen(*flags):
        """The API server's own selectors stand in for the scheduler's."""
        pod = pod_of(rendered(*flags)["DaemonSet", "gpucollect-nvidia"])
        (required,) = pod["affinity"]["nodeAffinity"].values()
        for term in required["nodeSelectorTerms"]:
            parts = [f"{key}={value}" for key, value in pod.get("nodeSelector", {}).items()]
            for e in term["matchExpressions"]:
                test = (
                    f" {e['operator'].lower()} ({','.join(e['values'])})" if "values" in e else ""
                )
                parts.append(e["key"] + test)
            reply = cluster.call("GET", f"/api/v1/nodes?labelSelector={quote(','.join(parts))}")
            yield from {node["metadata"]["name"] for node in json.loads(reply)["items"]} & {*nodes}

    for name, own in nodes.items():
        labels = {f"nvidia.com/gpu.deploy.{key}": value for key, value in own.items()}
        labels["nvidia.com/gpu.present"] = "true"
        cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}})
    try:
        assert {*chosen()} == {"plain", "older", "newer", "dra"}
        assert {*chosen("--set=nvidia.gpuOperator=true")} == {"newer"}
        assert {*chosen("--set=nvidia.gpuOperator=true,nvidia.injection=dra")} == {"dra"}
    finally:
        for name in nodes:
            cluster.call("DELETE", f"/api/v1/nodes/{name}")
