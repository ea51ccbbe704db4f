"""Proxies and exec plugins behave as they do under kubectl."""

import json
import os
import pty
import subprocess
import sys

import pytest

from gpucollect._kube.api.proxy import proxy_for
from support.cli import PROGRAM, collect, run
from support.cluster import gpu_node
from support.programs import end, eventually, require
from support.tunnel import Tunnel

LOGIN = """
import json, os, pathlib, sys, time
spec, folder = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"], pathlib.Path(sys.argv[1])
(folder / "spec").write_text(json.dumps(spec))
print("Sign in, please", file=sys.stderr, flush=True)
while not (spec["interactive"] or (folder / "token").exists()):
    time.sleep(0.02)
token = input() if spec["interactive"] else (folder / "token").read_text()
version = "client.authentication.k8s.io/v1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}))
"""
FLAGS = ("--source=kubernetes", "--node-name=like", "--timeout=60", "--kubeconfig")


@pytest.fixture(scope="module")
def cluster(apiserver):
    apiserver.create(gpu_node("GPU-a", name="like"))
    return apiserver


@pytest.fixture(autouse=True)
def _no_outside_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def login(folder, **more):
    usual = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable"}
    return {"exec": {"command": sys.executable, "args": ["-c", LOGIN, str(folder)], **usual | more}}


def test_the_proxy_in_the_environment_is_used_unless_the_kubeconfig_has_one(
    cluster, tmp_path, monkeypatch
):
    """Only the proxies know where this server is."""
    with Tunnel(cluster.port, is_proxy=True) as usual, Tunnel(cluster.port, is_proxy=True) as own:
        monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@{usual.address}")
        config = cluster.kubeconfig(tmp_path, server="https://api.test:6443")
        assert collect(*FLAGS, config).value("source_up") == 1
        assert usual.heads[0].startswith("CONNECT api.test:6443 ")
        assert "Basic bWU6cEBzcw==" in usual.heads[0]
        cluster.kubeconfig(tmp_path, server="https://api.test", proxy_url=f"http://{own.address}")
        assert collect(*FLAGS, config).value("source_up") == 1
        assert own.heads[0].startswith("CONNECT api.test:443 ")
        assert not any("api.test:443" in head for head in usual.heads)


@pytest.mark.parametrize(
    "proxy", ["socks5://me:secret@127.0.0.1:1", "http://me:secret#@127.0.0.1:1"]
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(
    tmp_path, monkeypatch, cluster, proxy
):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    result = run("collect", *FLAGS, cluster.kubeconfig(tmp_path, server="https://api.test"))
    assert "HTTPS_PROXY must look like http://HOST:PORT" in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("https://api.lab.test", "", False),
        ("https://api.lab.test", "*", True),
        ("https://api.lab.test", "other.test, LAB.test", True),
        ("https://api.lab.test", ".lab.test", True),
        ("https://api.lab.test", "*.lab.test", True),
        ("https://lab.test", ".lab.test", False),
        ("https://biglab.test", "lab.test,", False),
        ("https://lab.test:6443", "lab.test:6443", True),
        ("https://lab.test", "lab.test:6443", False),
        ("https://192.0.2.7:6443", "192.0.2.0/24", True),
        ("https://192.0.2.7:6443", "192.0.2.8", False),
        ("https://[2001:db8::1]", "2001:db8::/32", True),
        ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("https://localhost:6443", "", True),
        ("https://127.0.0.2", "", True),
        ("http://lab.test", "", True),
    ],
)
def test_no_proxy_follows_gos_rules(monkeypatch, server, no_proxy, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(server) == ("" if is_direct else "http://proxy.test:3128")


def test_a_plugins_prompt_is_shown_while_it_waits_and_it_is_told_what_kubectl_tells(
    cluster, tmp_path, serve
):
    own = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpu", "n": [1]}}
    extensions = [{"name": "other", "extension": {"a": "b"}}, own]
    user = login(tmp_path, provideClusterInfo=True)
    config = cluster.kubeconfig(tmp_path, user, extensions=extensions)
    server = serve(*FLAGS, config)
    eventually(lambda: "Sign in, please" in server.log)
    (tmp_path / "draft").write_text(cluster.tokens["agent"])
    (tmp_path / "draft").rename(tmp_path / "token")
    server.scrape_until(lambda series: series.value("source_up"))
    ours = json.loads((tmp_path / "spec").read_text())
    assert ours["cluster"]["config"] == own["extension"]

    (tmp_path / "spec").unlink()
    kubectl = [require("kubectl"), "--kubeconfig", config, "get", "--raw=/api/v1/nodes"]
    subprocess.run(kubectl, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert ours == json.loads((tmp_path / "spec").read_text())


def test_a_plugin_can_ask_the_person_at_the_terminal(cluster, tmp_path):
    config = cluster.kubeconfig(tmp_path, login(tmp_path, interactiveMode="Always"))
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", PROGRAM, "allocations", "--kubeconfig", config, "-o", "json"]
    process = subprocess.Popen(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE)
    try:
        os.set_blocking(keyboard, False)
        assert eventually(lambda: os.read(keyboard, 100)).startswith(b"Sign in")
        os.write(keyboard, f"{cluster.tokens['agent']}\n".encode())
        assert b'"like"' in process.communicate(timeout=60)[0]
    finally:
        end(process)
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.usefixtures("as_program")
def test_a_plugin_that_must_ask_is_not_run_without_a_terminal(cluster, tmp_path):
    config = cluster.kubeconfig(tmp_path, login(tmp_path, interactiveMode="Always"))
    assert "needs a terminal" in run("collect", *FLAGS, config).stderr
    assert not (tmp_path / "spec").exists()
