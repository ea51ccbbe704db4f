"""Every way of signing in, against a real kube-apiserver."""

import base64
import json
import os
import sys

import pytest
import trustme

from gpucollect._kube.api import kubeconfig, watch
from support.cli import embedded, run
from support.cluster import gpu_node
from support.programs import eventually

PLUGIN = """#!{python}
import json, os, sys
folder = os.path.dirname(sys.argv[0])
with open(folder + "/calls", "a") as calls:
    request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
    print(json.dumps([sys.argv[1:], os.environ.get("TEAM"), request]), file=calls)
print(open(folder + "/answer").read())
"""


@pytest.fixture(scope="module", autouse=True)
def _node(apiserver):
    apiserver.create(gpu_node("GPU-a", name="access"))


@pytest.fixture
def certificate(apiserver):
    issued = apiserver.ca.issue_cert("agent.test", common_name="agent")
    return issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()


@pytest.fixture
def plugin(tmp_path):
    """Installs an exec plugin beside the kubeconfig, and gives the user entry that runs it."""

    def install(status, **more):
        (tmp_path / "login").write_text(PLUGIN.format(python=sys.executable))
        (tmp_path / "login").chmod(0o755)
        (tmp_path / "answer").write_text(json.dumps({"status": status}))
        return {"exec": {"command": "./login", **more}}

    return install


def outcome(**settings):
    """The cause of failure, or None after checking that the node was read."""
    with embedded("access", kubernetes=settings) as collector:
        snapshot = collector.snapshot()
    if snapshot.sources[0].up:
        assert [device.id for device in snapshot.devices] == ["GPU-a"]
    return snapshot.sources[0].error


def encoded(data):
    return base64.b64encode(data).decode()


def test_a_token_file_and_a_ca_file_relative_to_the_kubeconfig(apiserver, tmp_path):
    (tmp_path / "token").write_text(apiserver.tokens["agent"] + "\r\n")
    apiserver.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    trust = {"certificate_authority": "ca.crt", "certificate_authority_data": None}
    assert (
        outcome(kubeconfig=apiserver.kubeconfig(tmp_path, {"tokenFile": "token"}, **trust)) is None
    )


def test_a_client_certificate_inline_and_in_files(apiserver, tmp_path, certificate):
    inline = dict(
        zip(("client-certificate-data", "client-key-data"), map(encoded, certificate), strict=True)
    )
    assert outcome(kubeconfig=apiserver.kubeconfig(tmp_path, inline)) is None
    (tmp_path / "crt").write_bytes(certificate[0])
    (tmp_path / "key").write_bytes(certificate[1])
    files = {"client-certificate": "crt", "client-key": "key"}
    assert outcome(kubeconfig=apiserver.kubeconfig(tmp_path, files)) is None


def test_an_exec_plugin_is_run_once_with_its_arguments(apiserver, tmp_path, plugin):
    version = "client.authentication.k8s.io/v1beta1"
    user = plugin(
        {"token": apiserver.tokens["agent"], "expirationTimestamp": "2999-01-01T00:00:00Z"},
        apiVersion=version,
        args=["get-token"],
        env=[{"name": "TEAM", "value": "gpu"}],
        provideClusterInfo=True,
    )
    assert outcome(kubeconfig=apiserver.kubeconfig(tmp_path, user)) is None
    cluster = {
        "server": apiserver.url,
        "certificate-authority-data": encoded(apiserver.ca.cert_pem.bytes()),
    }
    spec = {"interactive": False, "cluster": cluster}
    request = {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    assert json.loads((tmp_path / "calls").read_text()) == [["get-token"], "gpu", request]


def test_an_exec_plugins_certificate_is_renewed_on_expiry(apiserver, tmp_path, plugin, certificate):
    status = {
        "clientCertificateData": certificate[0].decode(),
        "clientKeyData": certificate[1].decode(),
        "expirationTimestamp": "2001-01-01T00:00:00Z",
    }
    assert outcome(kubeconfig=apiserver.kubeconfig(tmp_path, plugin(status))) is None
    assert len((tmp_path / "calls").read_text().splitlines()) >= 3


def test_an_exec_plugin_is_asked_again_after_a_401(apiserver, tmp_path, plugin):
    config = apiserver.kubeconfig(tmp_path, plugin({"token": "revoked"}))
    with embedded("access", kubernetes={"kubeconfig": config}) as collector:
        assert "HTTP 401" in collector.snapshot().sources[0].error
        plugin({"token": apiserver.tokens["agent"]})
        eventually(lambda: collector.snapshot().sources[0].up)


def test_in_cluster_with_a_token_that_rotates(apiserver, tmp_path, monkeypatch):
    assert "only in a pod" in outcome(in_cluster=True)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(apiserver.port))
    apiserver.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("expired")
    with embedded("access", kubernetes={"in_cluster": True}) as collector:
        assert "HTTP 401" in collector.snapshot().sources[0].error
        (tmp_path / "token").write_text(apiserver.tokens["agent"])
        eventually(lambda: collector.snapshot().sources[0].up)


def test_the_first_file_to_define_a_name_wins(apiserver, tmp_path, monkeypatch):
    first = tmp_path / "first.yaml"
    first.write_text(
        "current-context: nobody\n"
        "contexts: [{name: nobody, context: {cluster: test, user: nobody}}]\n"
        f"users: [{{name: nobody, user: {{token: '{apiserver.tokens['none']}'}}}}]\n"
    )
    paths = os.pathsep.join(map(str, (first, tmp_path / "absent", apiserver.kubeconfig(tmp_path))))
    assert 'User "none" cannot list resource "pods"' in outcome(kubeconfig=paths)
    monkeypatch.setenv("KUBECONFIG", paths)
    assert outcome(context="test") is None
    assert "unknown context 'tset'; did you mean 'test'?" in outcome(context="tset")
    assert "kubernetes" not in run("collect", "--node-name=access").stdout, "it was not told to"


def test_a_missing_right_to_watch_is_named_and_does_not_flap(apiserver, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_LONGEST_PAUSE_SECONDS", 0.05)
    config = apiserver.kubeconfig(tmp_path, {"token": apiserver.tokens["lister"]})
    with embedded("access", kubernetes={"kubeconfig": config}) as collector:
        eventually(lambda: "cannot watch pods" in (collector.snapshot().sources[0].error or ""))
        for _ in range(300):
            snapshot = collector.snapshot()
            assert (snapshot.sources[0].up, snapshot.devices[0].tenants) == (False, None)


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_the_servers_certificate_is_verified(apiserver, tmp_path):
    def with_cluster(**cluster):
        return outcome(kubeconfig=apiserver.kubeconfig(tmp_path, **cluster))

    stranger = encoded(trustme.CA().cert_pem.bytes())
    assert "certificate verify failed" in with_cluster(certificate_authority_data=stranger)
    assert "mismatch" in with_cluster(tls_server_name="other.test")
    assert with_cluster(tls_server_name="api.test") is None
    assert with_cluster(certificate_authority_data=stranger, insecure_skip_tls_verify=True) is None


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"auth-provider": {"name": "oidc"}}, "'auth-provider' is not supported"),
        ({"exec": {"command": "no-such-login", "installHint": "Get it."}}, "installed. Get it."),
        ({"exec": {"command": "false"}}, "exited with 1"),
        ({"exec": {"command": "echo", "args": ["secret"]}}, "did not print an ExecCredential"),
        ({"token": "secret\nX: y"}, "the token holds characters"),
        ({"tokenFile": "absent"}, "absent: No such file"),
    ],
)
def test_a_failure_to_sign_in_is_named_without_the_secret(apiserver, tmp_path, user, cause):
    error = outcome(kubeconfig=apiserver.kubeconfig(tmp_path, user))
    assert cause in error
    assert "secret" not in error
