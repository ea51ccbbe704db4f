"""What a pod's containers ask for, and where they are in their lives."""

from msgspec.structs import replace

from gpucollect._kube.objects import Container, ContainerState, Pod, Quantities
from gpucollect._model.quantity import amount_of
from gpucollect._model.records import Allocation, Tenant


def is_finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def all_containers(pod: Pod) -> list[Container]:
    return [*pod.spec.init_containers, *pod.spec.containers]


def live_containers(pod: Pod) -> list[Container]:
    """All but the init containers that are done."""
    done = init_stages(pod) if init_is_over(pod) else {}
    return [container for container in all_containers(pod) if container.name not in done]


def runtime_ids(pod: Pod) -> dict[str, str]:
    status = pod.status
    started = (
        *status.init_container_statuses,
        *status.container_statuses,
        *status.ephemeral_container_statuses,
    )
    ids = {container.name: "" for container in all_containers(pod)}
    return ids | {one.name: one.container_id.rpartition("://")[2] for one in started}


def holding(held: Allocation, pod: Pod, container: Container | None) -> Allocation:
    """`held`, as the allocation of this container or, without one, of the pod."""
    name, inits = container.name if container else "", init_stages(pod)
    return replace(
        held,
        tenant=Tenant(namespace=pod.namespace, pod=pod.metadata.name, container=name),
        running=is_running(pod, container),
        init=name in inits,
        sidecars=inits.get(name, ()),
    )


def resources_of(container: Container) -> list[str]:
    """The names of the resources that it asks for a non-zero amount of."""
    return non_zero(amounts_of(container))


def amounts_of(container: Container) -> Quantities:
    return container.resources.requests | container.resources.limits


def non_zero(amounts: Quantities) -> list[str]:
    return [name for name, amount in amounts.items() if not _is_zero(amount)]


def _is_zero(amount: str | int | float) -> bool:
    try:
        return amount_of(amount) == 0
    except ValueError:
        return False


def init_stages(pod: Pod) -> dict[str, tuple[str, ...]]:
    """Each init container, with the sidecars that are listed before it and so run beside it."""
    stages: dict[str, tuple[str, ...]] = {}
    sidecars: tuple[str, ...] = ()
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += (container.name,)
        elif container.name:
            stages[container.name] = sidecars
    return stages


def init_is_over(pod: Pod) -> bool:
    states = [_state(pod, name) for name in init_stages(pod)]
    if not any(states):
        return _has_started(pod)
    return all(s and s.terminated and s.terminated.exit_code == 0 for s in states)


def is_running(pod: Pod, container: Container | None) -> bool:
    """By the container's own status, or by the pod's phase if there is none."""
    state = None if container is None else _state(pod, container.name)
    return _has_started(pod) if state is None else state.running is not None


def _has_started(pod: Pod) -> bool:
    # Only a hand-written manifest has no phase at all, and its author means a running pod.
    return pod.status.phase != "Pending"


def _state(pod: Pod, name: str) -> ContainerState | None:
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    return next((status.state for status in statuses if status.name == name), None)
