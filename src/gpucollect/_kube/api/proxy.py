"""The proxy that kubectl would use for a server, by the environment."""

import ipaddress
import os
from contextlib import suppress

from urllib3.util import parse_url


def proxy_for(server: str) -> str:
    """Go's rules. Python's own take no address ranges in `NO_PROXY`, and do not exempt loopback."""
    url = parse_url(server if "://" in server else f"https://{server}")
    host, port = (url.host or "").strip("[]"), url.port or (443 if url.scheme == "https" else 80)
    proxy = _variable(f"{url.scheme}_proxy")
    exempt = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or any(_covers(one.strip(), host, port) for one in exempt):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return (os.environ.get(name.upper()) or os.environ.get(name, "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    name = entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    domain = name.removeprefix("*").removeprefix(".")
    return entry == "*" or host == name or (bool(domain) and host.endswith(f".{domain}"))
