"""The proxy that kubectl would use for a server, by the environment."""

import ipaddress
import os
from contextlib import suppress

from urllib3.util import parse_url


def proxy_for(server: str) -> str:
    """Go's rules. Python's own take no address ranges in `NO_PROXY`, and do not exempt loopback."""
    url = parse_url(server if "://" in server else f"https://{server}")
    host, port = (url.host or "").strip("[]"), url.port or (443 if url.scheme == "https" else 80)
    name = f"{url.scheme}_proxy"
    proxy = _variable(name)
    exempt = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or any(_covers(one.strip(), host, port) for one in exempt):
        return ""
    with suppress(ValueError):  # Its text may hold a password, so it is not repeated.
        parts = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme in ("http", "https") and parts.host:
            return parts.url
    raise ValueError(f"{name.upper()} must look like http://HOST:PORT, or NO_PROXY name {host}")


def _variable(name: str) -> str:
    return (os.environ.get(name.upper()) or os.environ.get(name, "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    name = entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    domain = name.removeprefix("*").removeprefix(".")
    return entry == "*" or host == name or (bool(domain) and host.endswith(f".{domain}"))
