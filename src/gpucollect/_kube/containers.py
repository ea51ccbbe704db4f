"""What a pod's containers ask for, and where they are in their lives."""

from gpucollect._kube.objects import Container, ContainerState, Pod, Quantities
from gpucollect._kube.quantity import amount_of
from gpucollect._model import Allocation, Tenant
from gpucollect._vendors.device_ids import Held


def is_finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def all_containers(pod: Pod) -> list[Container]:
    return [*pod.spec.init_containers, *pod.spec.containers]


def live_containers(pod: Pod) -> list[Container]:
    """All but the init containers that are done."""
    is_over = init_is_over(pod)
    return [c for c in all_containers(pod) if not (is_over and is_plain_init(pod, c))]


def runtime_ids(pod: Pod) -> dict[str, str]:
    status = pod.status
    started = (
        *status.init_container_statuses,
        *status.container_statuses,
        *status.ephemeral_container_statuses,
    )
    ids = {container.name: "" for container in all_containers(pod)}
    return ids | {one.name: one.container_id.rpartition("://")[2] for one in started}


def holding(held: Held, pod: Pod, container: Container | None) -> Allocation:
    name = container.name if container else ""
    return held.by(
        Tenant(namespace=pod.namespace, pod=pod.metadata.name, container=name),
        running=is_running(pod, container),
        init=container is not None and is_plain_init(pod, container),
    )


def resources_of(container: Container) -> list[str]:
    """The names of the resources that it asks for a non-zero amount of."""
    return non_zero(container.resources.requests | container.resources.limits)


def non_zero(amounts: Quantities) -> list[str]:
    return [name for name, amount in amounts.items() if not _is_zero(amount)]


def _is_zero(amount: str | int | float) -> bool:
    try:
        return amount_of(amount) == 0
    except ValueError:
        return False


def is_plain_init(pod: Pod, container: Container) -> bool:
    """A sidecar is listed among the init containers, but runs beside the app."""
    return container.restart_policy != "Always" and container in pod.spec.init_containers


def init_is_over(pod: Pod) -> bool:
    states = [_state(pod, c) for c in pod.spec.init_containers if is_plain_init(pod, c)]
    if not any(states):
        return _has_started(pod)
    return all(s and s.terminated and s.terminated.exit_code == 0 for s in states)


def is_running(pod: Pod, container: Container | None) -> bool:
    """By the container's own status, or by the pod's phase if there is none."""
    state = None if container is None else _state(pod, container)
    return _has_started(pod) if state is None else state.running is not None


def _has_started(pod: Pod) -> bool:
    # Only a hand-written manifest has no phase at all, and its author means a running pod.
    return pod.status.phase != "Pending"


def _state(pod: Pod, container: Container) -> ContainerState | None:
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    return next((status.state for status in statuses if status.name == container.name), None)
