"""Figures and names as people read them."""

from gpucollect._model import Device, Tenant

_UNITS = (("TiB", 40), ("GiB", 30), ("MiB", 20))


def size(count: float | None) -> str:
    """In the largest unit that shows it exactly, so that the sums on the page add up."""
    if count is None:
        return "unknown"
    for unit, shift in _UNITS:
        if count and count % (1 << shift) == 0:
            return f"{int(count) >> shift} {unit}"
    return f"{count / (1 << 20):.2f} MiB" if count >= 1 << 20 else f"{count:.0f} bytes"


def ratio(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4g}"


def tenant_name(tenant: Tenant) -> str:
    if tenant.hpc_job and not tenant.pod:
        return f"job {tenant.hpc_job}"
    if not tenant.pod:
        return f"container {tenant.container}" if tenant.container else "an unreadable pod"
    pod = f"{tenant.namespace}/{tenant.pod}" if tenant.namespace else f"pod {tenant.pod}"
    return f"{pod}/{tenant.container}" if tenant.container else pod


def device_name(device: Device) -> str:
    return f"{device.id} ({device.model})" if device.model else device.id


def some(names: list[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
