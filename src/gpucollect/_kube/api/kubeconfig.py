"""Where the API server is and who we are, from a kubeconfig or from inside a pod."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from gpucollect._io.documents import load_documents
from gpucollect._io.files import read_file
from gpucollect._kube.api.proxy import proxy_for
from gpucollect._text import unknown_name

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# Ignoring one of these would connect as somebody else, or as nobody.
_UNSUPPORTED = ("auth-provider", "username", "as", "as-groups")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Cluster(Struct, rename="kebab", kw_only=True, omit_defaults=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    tls_server_name: str = ""
    proxy_url: str = ""
    insecure_skip_tls_verify: bool = False
    config: Any = None
    """Its extension for exec plugins, under the name by which they are given it."""

    def authority(self) -> bytes:
        return inline_or_file(self.certificate_authority_data, self.certificate_authority)


def inline_or_file(data: bytes, path: str) -> bytes:
    return data or (Path(path).read_bytes() if path else b"")


class Variable(Struct):
    name: str
    value: str


class Exec(Struct, rename="camel", kw_only=True):
    command: str
    api_version: str = "client.authentication.k8s.io/v1"
    args: list[str] = []
    env: list[Variable] = []
    provide_cluster_info: bool = False
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"


class User(Struct, rename="kebab", kw_only=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    exec: Exec | None = None


class Access(NamedTuple):
    cluster: Cluster
    user: User
    proxy_url: str = ""


def in_cluster() -> Access:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    if not host:
        raise ValueError("--in-cluster works only in a pod: KUBERNETES_SERVICE_HOST is not set")
    cluster = Cluster(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"),
    )
    return Access(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")))


class NoKubeconfig(ValueError):
    pass


def existing_files(paths: str) -> list[Path]:
    """Some files of the list may be missing, as kubectl allows. All of them is a `ValueError`."""
    files = [Path(name).expanduser() for name in paths.split(os.pathsep) if name]
    present = [path for path in files if path.exists()]
    if not present:
        raise NoKubeconfig(f"no such kubeconfig: {paths}")
    return present


def load(paths: str, context: str) -> Access:
    """`paths` is a list like `KUBECONFIG`, and defaults to that, then to ~/.kube/config."""
    paths = paths or os.environ.get("KUBECONFIG") or "~/.kube/config"
    present = existing_files(paths)
    named: dict[str, dict[str, dict[str, Any]]] = {"cluster": {}, "user": {}, "context": {}}
    try:
        for path in present:
            current = _merge_file(path, named)
            context = context or current
        return _resolve(named, context)
    except ValueError as error:
        raise ValueError(f"kubeconfig {paths}: {error}") from None


class _File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []
    contexts: list[dict[str, Any]] = []


def _merge_file(path: Path, named: dict[str, dict[str, dict[str, Any]]]) -> str:
    """Add the file's entries, where the first definition of a name wins. Gives its context."""
    file = msgspec.convert(next(iter(load_documents(read_file(path))), {}), _File)
    for kind, known in named.items():
        for entry in getattr(file, f"{kind}s"):
            body = msgspec.convert(entry.get(kind, {}), dict[str, Any])
            known.setdefault(str(entry.get("name")), _anchored(body, path.absolute().parent))
    return file.current_context


def _anchored(body: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Relative paths start at the file that holds them."""
    body = body | {key: str(folder / str(body[key])) for key in _PATH_KEYS if body.get(key)}
    # Base64 that an editor wrapped is still the same certificate.
    body |= {key: "".join(str(body[key]).split()) for key in body if key.endswith("-data")}
    plugin = body.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        body["exec"] = plugin | {"command": str(folder / str(plugin["command"]))}
    return body


def _resolve(named: dict[str, dict[str, dict[str, Any]]], context: str) -> Access:
    def find(kind: str, name: object) -> dict[str, Any]:
        if str(name) not in named[kind]:
            raise ValueError(unknown_name(kind, str(name), named[kind]))
        return named[kind][str(name)]

    if not context:
        raise ValueError("it has no current-context; choose one with --context")
    chosen = find("context", context)
    user = find("user", chosen["user"]) if chosen.get("user") else {}
    for key in _UNSUPPORTED:
        if user.get(key):
            raise ValueError(f"{key!r} is not supported; use a token, a certificate or exec")
    entry = find("cluster", chosen.get("cluster"))
    extensions = msgspec.convert(entry.get("extensions", []), list[dict[str, Any]])
    own = (one.get("extension") for one in extensions if one.get("name") == _EXEC_EXTENSION)
    cluster = msgspec.convert(entry | {"config": next(own, None)}, Cluster)
    proxy_url = cluster.proxy_url or proxy_for(cluster.server)
    return Access(cluster, msgspec.convert(user, User), proxy_url)
