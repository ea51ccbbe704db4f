"""What an agent serves, a cluster exporter serves again, whatever Prometheus did to the labels."""

from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpucollect import (
    Allocation,
    Condition,
    Device,
    Job,
    Metric,
    Partition,
    Pod,
    Reading,
    Sample,
    SourceSpec,
    Tenant,
    Usage,
    build_snapshot,
    upstream,
)
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._sources.agents.series import NAMES, read_target, to_reading
from gpucollect._vendors.table import VendorTable
from support.cli import collect, rows
from support.cluster import GPU, GPU_KEY, RUNNING, container, gpu_node, pod, save

CLOCK = Metric(name="gpucollect_acme_clock_hertz", help="")
ACME = SourceSpec(name="acme", open=id, metrics=[CLOCK])
SERVED = Exposition([NATIVE])
NOT_RELAYED = ("gpucollect_source_", "gpucollect_exporter_")


def maybe(values):
    return st.none() | values


SIZE, RATIO = st.integers(1, 1000), st.integers(0, 25).map(lambda n: n / 100)
TEXT = st.sampled_from(["a", 'q"\\\n', "名", "a,b"])
METHOD = st.sampled_from(["measured", "exclusive", "proportional", "fallback"])
TENANTS = st.sampled_from(
    [
        *(Tenant(namespace="team", pod="a", container=name) for name in ("one", "two", "agent")),
        Tenant(namespace="monitoring", pod="b", container="one"),
        Tenant(namespace="team", pod="whole"),
        Tenant(pod="0a1b-uid", container="0123456789ab"),
        Tenant(container="0123456789ab"),
        Tenant(hpc_job="7"),
        Tenant(namespace="team", pod="a", container="one", hpc_job="8"),
        Tenant(user="alice"),
    ]
)
PARTITION = st.builds(
    Partition,
    id=st.just("1"),
    profile=maybe(TEXT),
    compute_ratio=maybe(RATIO),
    memory_total_bytes=maybe(st.just(2000)),
    memory_used_bytes=maybe(SIZE),
    utilization_ratio=maybe(RATIO),
)
CONDITION = st.builds(
    Condition,
    code=TEXT,
    severity=st.sampled_from(["info", "warning", "critical"]),
    partition=maybe(st.just("1")),
    count=st.just(1),
    **dict.fromkeys(("message", "fix"), st.just("")),
)
DEVICE = st.builds(
    Device,
    id=st.just("c0"),
    vendor=st.just("acme"),
    **dict.fromkeys(("model", "driver_version", "pci_bus_id"), maybe(TEXT)),
    index=maybe(st.integers(0, 3)),
    power_scope=st.sampled_from([None, "board"]),
    up=st.booleans(),
    healthy=maybe(st.booleans()),
    closed=maybe(st.just("cordoned")),
    **dict.fromkeys(("memory_total_bytes", "memory_allocatable_bytes"), maybe(st.just(1000))),
    **dict.fromkeys(("memory_used_bytes", "power_watts", "energy_joules"), maybe(SIZE)),
    **dict.fromkeys(("utilization_ratio", "temperature_celsius"), maybe(RATIO)),
    partitions=st.lists(PARTITION, max_size=1).map(tuple),
    conditions=st.lists(CONDITION, max_size=3).map(tuple),
    samples=st.lists(
        st.builds(
            Sample,
            name=st.just(CLOCK.name),
            value=SIZE,
            labels=st.fixed_dictionaries({"clock": TEXT}),
        ),
        max_size=1,
    ).map(tuple),
)
LISTED = st.just(Device(id="c0", vendor="acme", up=None, memory_allocatable_bytes=1000))
SLOT = {"device_id": st.just("c0"), "tenant": TENANTS, "partition": maybe(st.just("1"))}
ALLOCATION = st.builds(
    Allocation,
    **SLOT,
    memory_bytes=maybe(SIZE),
    compute_ratio=maybe(RATIO),
    shares=st.integers(1, 3),
    **dict.fromkeys(("exclusive", "running", "init"), st.booleans()),
    sidecars=st.just(("two", "agent")),
)
USAGE = st.builds(
    Usage,
    **SLOT,
    **dict.fromkeys(("memory_bytes", "memory_limit_bytes"), maybe(SIZE)),
    **dict.fromkeys(("utilization_ratio", "utilization_limit_ratio"), maybe(RATIO)),
    **dict.fromkeys(("memory_method", "utilization_method"), METHOD),
    container_name=maybe(TEXT),
)
POD = Pod(
    namespace="team", name="a", labels={"app.io/team": "x"}, workload="w", workload_kind="Job"
)
READINGS = st.builds(
    Reading,
    devices=st.tuples(DEVICE | LISTED),
    allocations=maybe(st.lists(ALLOCATION, max_size=4).map(tuple)),
    usage=st.lists(USAGE, max_size=3, unique_by=lambda row: row.tenant).map(tuple),
    pods=st.just((POD,)),
    jobs=st.just((Job(id="7", known_as="4_1", user="bob", account="a,b", queue="main"),)),
)
BY_UID = Reading(usage=(Usage(device_id="c0", vendor="acme", tenant=Tenant(pod="0a1b-uid")),))
TARGET = {"namespace": "monitoring", "pod": "agent-x", "container": "agent", "vendor": "acme"}
TARGET |= {"node": "discovered", "partition": "batch", "clock": "utc", "label_zone": "z"}
TARGETS = st.sets(st.sampled_from(["pod", "vendor", "node", "partition", "clock", "label_zone"]))


def scraped(samples, chosen, honor):
    """Prometheus' rule, written out. test_cluster.py checks the same on a real one."""
    chosen = chosen | {"namespace", "container"} if "pod" in chosen else chosen
    target = {"job": "j", "instance": "i"} | {name: TARGET[name] for name in chosen}
    for sample in samples:
        own = sample.labels
        renamed = {f"exported_{name}": own[name] for name in target if name in own}
        labels = target | own if honor else own | renamed | target
        kept = {name: value for name, value in labels.items() if value}
        yield upstream.Point(name=sample.name, labels=kept, value=float(sample.value))


def relayed(samples):
    kept = (sample for sample in samples if not sample.name.startswith(NOT_RELAYED))
    return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in kept}


def test_every_series_and_every_total_comes_back():
    seen = set()

    @settings(max_examples=600, phases=[Phase.explicit, Phase.generate])
    @given(READINGS, TARGETS, st.booleans())
    @example(BY_UID, {"pod"}, False)
    def check(reading, target, honor):
        agent = build_snapshot({"acme": reading}, node="n1", sources=[ACME])
        served = list(SERVED.samples(agent))
        back = to_reading([read_target(list(scraped(served, target, honor)), VendorTable())])
        assert back.rejected == ()
        whole = build_snapshot(
            {"acme": back.reading}, node="unknown", sources=[replace(ACME, role="relay")]
        )
        assert whole.sources[0].rejected_values == 0
        assert relayed(SERVED.samples(whole)) == relayed(served)
        here, there = (replace(s.devices[0], source=None, error=None) for s in (agent, whole))
        assert here == there
        seen.update(sample.name for sample in served)

    check()
    # A single snapshot has no account, and so no time of idleness.
    of_one = NAMES - {"gpucollect_container_idle_duration_seconds"}
    assert seen >= {name for name in of_one if not name.startswith(NOT_RELAYED)}


def test_a_starting_pods_peak_is_the_same_from_afar(serve, tmp_path):
    init = container("side", GPU, restartPolicy="Always"), container("warm", GPU)
    record = {GPU_KEY: "".join(f"GPU-a,NVIDIA,{gib << 10},0:;" for gib in (4, 8, 2))}
    states = {"side": RUNNING, "warm": RUNNING}
    item = pod("p", record, [container("app", GPU)], init=init, phase="Pending", states=states)
    objects = save(tmp_path, gpu_node("GPU-a"), item)
    agent = ("--exporter", serve("--node-name=n1", "--source=kubernetes", "-f", objects).url)
    assert [row["memory_allocated_bytes"] for row in rows("pods", *agent)] == [12 << 30]
    whole = collect("--cluster", *agent, "--schema=hami").samples
    figures = {sample.name: sample.value for sample in whole}
    assert figures["hami_vgpu_memory_allocated_bytes"] == 12 << 30
    assert figures["hami_gpu_shared_count"] == 2
