"""A real etcd and kube-apiserver on loopback. With no kubelet, tests set each status."""

import base64
import json
import secrets
import ssl

import trustme
import urllib3

from support.programs import end, eventually, free_ports, require, spawn

_DRA = "/apis/resource.k8s.io/v1"


class ApiServer:
    def __init__(self, folder):
        self.folder = folder
        self._programs = require("etcd"), require("kube-apiserver")
        self.port, *self._etcd_ports = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        users = ("admin", "agent", "lister", "tenant", "none")
        self.tokens = {user: secrets.token_hex(16) for user in users}
        self._etcd = self._api = None

        self.ca = trustme.CA()
        self.ca.cert_pem.write_to_path(folder / "ca.crt")
        serving = self.ca.issue_cert("127.0.0.1", "api.test")
        serving.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        serving.private_key_pem.write_to_path(folder / "tls.key")
        (folder / "tokens.csv").write_text(
            "".join(
                f"{token},{user},{user},{'system:masters' if user == 'admin' else 'users'}\n"
                for user, token in self.tokens.items()
            )
        )
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        self._http = urllib3.PoolManager(ssl_context=context, retries=False, timeout=30)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        client, peer = (f"http://127.0.0.1:{port}" for port in self._etcd_ports)
        self._etcd = self._spawn(
            self._programs[0],
            *("--name=test", "--data-dir=etcd", f"--initial-cluster=test={peer}"),
            *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        )
        self.start_api()
        self.allow("agent", "list", "watch")
        self.allow("lister", "list")

    def start_api(self):
        self._api = self._spawn(
            self._programs[1],
            f"--etcd-servers=http://127.0.0.1:{self._etcd_ports[0]}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            f"--secure-port={self.port}",
            *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"),
            *("--client-ca-file=ca.crt", "--token-auth-file=tokens.csv"),
            *("--anonymous-auth=false", "--authorization-mode=RBAC"),
            "--service-account-issuer=https://127.0.0.1",
            *("--service-account-key-file=tls.key", "--service-account-signing-key-file=tls.key"),
            *("--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged"),
            "--endpoint-reconciler-type=none",  # The default one refuses a loopback address.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--feature-gates=WatchList=false",  # It breaks plain watches on etcd 3.4.
            "--shutdown-watch-termination-grace-period=1s",
        )
        eventually(lambda: self.call("GET", "/readyz"), seconds=120)

    @property
    def pid(self):
        return self._api.pid

    def stop_api(self):
        self._http.clear()
        if self._api:
            end(self._api)

    def stop(self):
        self.stop_api()
        if self._etcd:
            end(self._etcd)

    def call(self, method, path, body=None, accept=(200, 201)):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": kind}
        data = None if body is None else json.dumps(body)
        try:
            response = self._http.request(method, self.url + path, body=data, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise OSError(str(error)) from None
        assert response.status in accept, response.data
        return response.data

    def create(self, *objects):
        for item in objects:
            kept = ("name", "namespace", "labels", "annotations")
            metadata = {key: value for key, value in item["metadata"].items() if key in kept}
            if item["kind"] == "Node":
                self.call("POST", "/api/v1/nodes", item | {"metadata": metadata})
                continue
            if item["kind"] == "ResourceSlice":
                self.call("POST", f"{_DRA}/resourceslices", item)
                continue
            namespace = {"metadata": {"name": metadata["namespace"]}}
            self.call("POST", "/api/v1/namespaces", namespace, accept=(201, 409))
            if item["kind"] == "ResourceClaim":
                claims = f"{_DRA}/namespaces/{metadata['namespace']}/resourceclaims"
                self.call("POST", claims, item | {"status": {}})
                self.call(
                    "PATCH", f"{claims}/{metadata['name']}/status", {"status": item["status"]}
                )
                continue
            self.call("POST", _pods(item), item | {"metadata": metadata})
            self.set_status(item, item["status"])
            if "deletionTimestamp" in item["metadata"]:
                self.delete(item, grace_seconds=3600)

    def set_status(self, pod, status):
        self.call("PATCH", f"{_pods(pod)}/{pod['metadata']['name']}/status", {"status": status})

    def bind(self, pod, node):
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        self.call("POST", f"{_pods(pod)}/{name}/binding", binding)

    def delete(self, pod, grace_seconds=0):
        name = pod["metadata"]["name"]
        self.call("DELETE", f"{_pods(pod)}/{name}?gracePeriodSeconds={grace_seconds}")

    def kubeconfig(self, folder, user=None, **cluster):
        """A kubeconfig for `user`, by default one who may list and watch, and nothing more."""
        ca = base64.b64encode(self.ca.cert_pem.bytes()).decode()
        given = {key.replace("_", "-"): value for key, value in cluster.items()}
        cluster = {"server": self.url, "certificate-authority-data": ca} | given
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user or {"token": self.tokens["agent"]}}],
        }
        path = folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def allow(self, user, *verbs, namespace=None):
        rbac, metadata = "/apis/rbac.authorization.k8s.io/v1", {"name": f"test-{user}"}
        rule = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": verbs}
        self.call("POST", f"{rbac}/clusterroles", {"metadata": metadata, "rules": [rule]})
        binding = {
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", **metadata},
            "subjects": [{"kind": "User", "name": user}],
        }
        scope = f"namespaces/{namespace}/role" if namespace else "clusterrole"
        self.call("POST", f"{rbac}/{scope}bindings", binding)

    def _spawn(self, program, *arguments):
        # An empty environment keeps out ETCD_*, KUBERNETES_* and proxy settings.
        return spawn([program, *arguments], self.folder / "log", cwd=self.folder, env={})


def _pods(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
