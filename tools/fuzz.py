"""Fuzz each parser with atheris. `make fuzz`; a finding is saved under .fuzz/.

A parser may refuse its input with a `ValueError`. Any other exception, or a hang, is a finding.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["gpucollect", "gpucollect_ascend", "gpucollect_exporters", "gpucollect_slurm"]
):
    import gpucollect
    import gpucollect_ascend
    import gpucollect_exporters
    from gpucollect import kubernetes, upstream
    from gpucollect._cli.config import load_config
    from gpucollect._io.documents import load_documents
    from gpucollect._outputs.web.config import load_web_config
    from gpucollect._plugins.settings import parse_seconds
    from gpucollect._report.period import days_of, parse_period
    from gpucollect._report.prices import load_prices
    from gpucollect._runtime.processes.cgroup import parse_cgroup
    from gpucollect._sources.hami_core.cache import read_cache
    from gpucollect._vendors.table import VendorTable
    from gpucollect_exporters._cards import ScrapeReader
    from gpucollect_exporters._loading import read_mapping
    from gpucollect_slurm import _scontrol

ROOT = Path(__file__).parents[1]
MAPPINGS = ROOT / "plugins/exporters/gpucollect_exporters/mappings"
KEYS = (
    "hami.io/vgpu-devices-allocated",
    "hami.io/vgpu-mig-allocations",
    "hami.io/Ascend910B-devices-allocated",
    "huawei.com/Ascend910B",
    "huawei.com/AscendReal",
    "huawei.com/npu-core",
    "hami.io/node-nvidia-register",
    "volcano.sh/node-vgpu-register",
    "enflame.com/gcu-drs-capacity",
)
DCGM = read_mapping(MAPPINGS / "dcgm.toml")


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def through_the_ledger(reading: gpucollect.Reading) -> None:
    """Nothing that a parser accepts may be refused later."""
    try:
        snapshot = gpucollect.build_snapshot([reading], node="n")
        assert gpucollect.Snapshot.from_json(snapshot.to_json()) == snapshot
    except ValueError as error:
        raise AssertionError from error


def annotations(data: bytes) -> None:
    metadata = {"name": "n", "annotations": dict(zip(KEYS, text(data).split("|"), strict=False))}
    asks = [{"name": "c", "resources": {"limits": {"huawei.com/npu-core": 1}}}]
    pod = {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n", "containers": asks}}
    through_the_ledger(kubernetes.parse_hami([pod, {"kind": "Node", "metadata": metadata}]))


def cache(data: bytes) -> None:
    def read(start: int, size: int) -> bytes:
        return data[start % 4096 :][:size].ljust(size, b"\0")

    for size in (1197897, 2008953, 2008985):
        read_cache(read, size, gpucollect.Tenant())


def from_file(load: Callable[[Path], object]) -> Callable[[bytes], None]:
    def run(data: bytes) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            file.flush()
            load(Path(file.name))

    return run


def names(data: bytes) -> None:
    for parse in (
        lambda name: VendorTable().read_id(name, ""),
        parse_cgroup,
        parse_seconds,
        kubernetes.parse_quantity,
    ):
        with suppress(ValueError):
            parse(text(data))
    upstream.Prometheus(text(data), selector=text(data))


def scontrol(data: bytes) -> None:
    for job in ("7", "6_1"):
        with suppress(ValueError):
            _scontrol.parse(text(data), job, ["n01", "rack1-node02"])


def period(data: bytes) -> None:
    since, start, end = (part or None for part in (*text(data).split("|"), "", "")[:3])
    next(days_of(parse_period(since, start, end, datetime(2026, 1, 1, tzinfo=UTC), "1d")))


# Each parser, and an input to start from.
TARGETS: dict[str, tuple[Callable[[bytes], object], bytes | Path]] = {
    "objects": (
        lambda data: through_the_ledger(kubernetes.parse_hami(load_documents(data, appended=True))),
        ROOT / "examples/ascend-node/cluster.yaml",
    ),
    "annotations": (
        annotations,
        b'G,N,1,2:;|[{"gpuUUID":"G","migUUID":"M"}]||[{"UUID":"a","temp":"vir02"}]|'
        b'Ascend910-5c.16g-100-0|0-vir02|[{"id":"G","devmem":9}]|V,1,2,T,true,m:|'
        b'{"devices":[{"index":0}],"profiles":{"1g.6gb":0}}',
    ),
    "npu-page": (
        lambda data: through_the_ledger(gpucollect_ascend.parse_text(text(data))),
        ROOT / "examples/ascend-node/metrics",
    ),
    "mapped-page": (
        lambda data: through_the_ledger(
            ScrapeReader(
                "dcgm", DCGM, upstream.Settings(), upstream.parse_text(text(data)), True
            ).reading(0)
        ),
        b'DCGM_FI_DEV_FB_USED{UUID="a",gpu="0",GPU_I_ID="1"} 1e3 5\n'
        b'DCGM_FI_DEV_FB_FREE{UUID="a"} 2\n',
    ),
    "names": (names, b"0::/kubepods/pod" + b"a" * 32 + b"/slurm/job_1"),
    "scontrol": (
        scontrol,
        b"JobId=7 ArrayJobId=6 ArrayTaskId=1 JobName=train\n"
        b"   UserId=ann(1000) Account=lab Partition=gpu JobState=RUNNING StartTime=2026-01-01\n"
        b"     Nodes=n[01-03,07],b2 CPU_IDs=0 GRES=gpu:a100:2(IDX:0,2-3),shard:1(0/4,1/4)\n"
        b"     Nodes=rack[1-2]-node[01-04] CPU_IDs=0 GRES=mps:50(IDX:1)\n",
    ),
    "cache": (cache, (19920718).to_bytes(4, "little") + b"\1" * 60 + b"GPU-a".ljust(2000, b"\0")),
    "config": (from_file(lambda path: load_config(str(path))), ROOT / "tests/data/config-v1.toml"),
    "mapping": (from_file(gpucollect_exporters.load_mapping), ROOT / "tests/data/mapping-v1.toml"),
    "web-config": (
        from_file(load_web_config),
        b"tls_server_config: {cert: a, key: b}\nbasic_auth_users: &x {a: !!str b}\n",
    ),
    "period": (period, b"|2025-11-01 09:00+01:00|1 Dec 2025 Europe/Berlin"),
    "prices": (from_file(lambda path: load_prices(str(path))), b"kwh = 1\n[card_hour]\nA100 = 2"),
    "snapshot": (gpucollect.Snapshot.from_json, b'{"version":1,"node":"n","time":0,"usage":[]}'),
}


def fuzz(name: str, seconds: int) -> None:
    parse, seed = TARGETS[name]
    corpus = ROOT / ".fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    (corpus / "seed").write_bytes(seed.read_bytes() if isinstance(seed, Path) else seed)

    def one(data: bytes) -> None:
        with suppress(ValueError):
            parse(data)

    flags = (f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={corpus}-")
    atheris.Setup([name, str(corpus), *flags, "-verbosity=0", "-print_final_stats=1"], one)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    if options.target:
        fuzz(options.target, options.seconds)
    command = [sys.executable, __file__, f"--seconds={options.seconds}"]
    failed = [name for name in TARGETS if subprocess.run([*command, name], check=False).returncode]
    sys.exit(f"findings in: {', '.join(failed)}" if failed else 0)
