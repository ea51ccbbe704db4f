"""The cards' own figures, and what happens when a card sleeps, resets or hangs."""

import os
import shutil
import sys

import pytest

from gpucollect import Context, testing
from gpucollect_drm import AMDGPU, INTEL_GPU, Settings
from support import GIB
from support.cli import collect, run
from support.exporters import figures
from support.sysfs import amdgpu, gpu_metrics, write, xe

ASLEEP = {"power/runtime_status": "suspended"}


@pytest.mark.parametrize(
    ("name", "address", "expected", "joules"),
    [
        ("amd-rx580", "0000:09:00.0", (0.11, 536870912, 4 * GIB, 44, 41.045), None),
        ("amd-rx6900xt", "0000:0c:00.0", (0.03, 668274688, 17163091968, 59, 36), 270.68),
        ("amd-rx9070", "0000:03:00.0", (0.25, None, None, 52, 49), None),
        ("amd-phoenix", "0000:64:00.0", (0, 1484292096, 35728945152, 25, 3.103), None),
        ("intel-a380-i915", "0000:0b:00.0", (None, None, None, 55, None), 25637.16),
        ("intel-b580-6.16", "0000:0b:00.0", (None, None, None, 46, None), 29523.75),
        ("intel-tigerlake", "0000:00:02.0", (None,) * 5, None),
    ],
)
def test_trees_from_real_cards(samples, host, name, address, expected, joules):
    shutil.copytree(samples / "sysfs" / name, host.sysfs.root / "class/drm")
    (card,) = host.snapshot(integrated=True).devices
    assert (card.id, card.vendor, card.up) == (address, name.partition("-")[0], True)
    assert figures(card) == expected
    assert card.energy_joules == pytest.approx(joules, abs=0.01)

    source = "amdgpu" if card.vendor == "amd" else "intel-gpu"
    flags = f"--{source}.sysfs-path={host.sysfs.root}", f"--path.procfs={host.node.procfs}"
    is_left_out = f"give --{source}.integrated" in run("plugins", *flags).stdout
    assert is_left_out == (name in ("amd-phoenix", "intel-tigerlake"))


def test_the_command_reads_both_vendors_unasked_and_no_other(host):
    host.sysfs.amd(product_name="Instinct MI210")
    host.sysfs.intel(1, **{"hwmon/hwmon2/temp3_input": 48000, "hwmon/hwmon2/temp3_label": "vram"})
    host.sysfs.amd(1, uevent="DRIVER=radeon")
    host.sysfs.amd(2, vendor="0x10de", uevent="DRIVER=nouveau")
    flags = (f"--{name}.sysfs-path={host.sysfs.root}" for name in ("amdgpu", "intel-gpu"))
    series = collect(*flags, "--disable=nvidia", f"--path.procfs={host.node.procfs}", "--strict")
    assert series.labels("device_info", vendor="amd")["model"] == "Instinct MI210"
    assert series.value("device_up", vendor="intel") == 1
    assert series.value("device_utilization_ratio") == 0.8
    assert series.value("amd_sensor_temperature_celsius", sensor="junction") == 61.5
    assert series.value("intel_sensor_temperature_celsius", sensor="vram") == 48


def test_both_sources_conform(host):
    host.sysfs.amd(partitions=8, current_compute_partition="CPX")
    host.sysfs.intel(9)
    host.sysfs.rocm(41, {1003: 2 * GIB})
    host.node.process(42, files={"/dev/dri/renderD137": xe(1, 512, 1000)})
    for source in (AMDGPU, INTEL_GPU):
        testing.check_source(source, {"sysfs_path": host.sysfs.root}, procfs=host.node.procfs)


def test_integrated_gpus_are_left_out_beside_a_card(host):
    host.sysfs.amd(0, **{"hwmon/hwmon4/in1_label": "vddnb"})
    host.sysfs.amd(1, gpu_metrics=gpu_metrics(5, 1), mem_info_vram_total=None)  # An MI300A.
    host.sysfs.intel(
        20, "0000:00:02.0", **dict.fromkeys(("hwmon/hwmon2/name", "hwmon/hwmon2/energy1_input"))
    )
    host.sysfs.intel(21)
    assert [card.id for card in host.snapshot().devices] == ["0000:04:00.0", "0000:4d:00.0"]


@pytest.mark.parametrize("revision", range(1, 9))
def test_gpu_metrics_fills_what_the_text_files_lack(host, revision):
    lacking = "gpu_busy_percent", "hwmon/hwmon4/temp2_input", "hwmon/hwmon4/power1_average"
    host.sysfs.amd(0, gpu_metrics=gpu_metrics(revision, 10**9))
    host.sysfs.amd(1, gpu_metrics=gpu_metrics(revision, 10**9), **dict.fromkeys(lacking))
    full, bare = host.snapshot().devices
    assert (full.energy_joules, bare.energy_joules) == pytest.approx((15300, 15300))
    assert figures(full) == (0.8, 20 * GIB, 64 * GIB, 61.5, 231)
    assert figures(bare) == (0.4, 20 * GIB, 64 * GIB, 70, 300)


@pytest.mark.parametrize(
    "table",
    [gpu_metrics(9, 5), gpu_metrics(3, 0), gpu_metrics(3, 2**64 - 1), gpu_metrics(5, 7)[:90], b"x"],
    ids=["a new revision", "zero", "all ones", "cut short", "no header"],
)
def test_an_energy_that_is_no_reading_has_no_series(host, table):
    host.sysfs.amd(gpu_metrics=table)
    (card,) = host.snapshot().devices
    assert (card.up, card.energy_joules, card.power_watts) == (True, None, 231)


def test_intels_power_is_the_rise_of_the_cards_counter(host):
    labels = {"hwmon/hwmon2/energy1_label": "card", "hwmon/hwmon2/energy2_label": "pkg"}
    tile = {"hwmon/hwmon1/name": "i915_gt0", "hwmon/hwmon1/energy1_input": 1}
    folder = host.sysfs.intel(**labels, **tile) / "hwmon/hwmon2"
    powers = []
    for joules in (100, 1600, 7, 807):  # The third is after a reset.
        write(folder, {"energy1_input": joules * 10**6, "energy2_input": joules * 10**5})
        (card,) = host.snapshot().devices
        assert card.energy_joules == joules
        powers.append(card.power_watts)
    assert powers == [None, 150, None, 80]


@pytest.fixture(scope="session")
def opened():
    """Every path that this process opens while the list is not closed with a `None`."""
    paths = [None]
    sys.addaudithook(
        lambda event, given: (
            event == "open" and None not in paths[:1] and paths.append(str(given[0]))
        )
    )
    return paths


def test_a_sleeping_card_is_not_woken(host, opened):
    amd = host.sysfs.amd(gpu_metrics=gpu_metrics(3, 9), **ASLEEP)
    host.sysfs.intel(9, **ASLEEP)
    host.node.pod("player")
    files = {"/dev/dri/renderD137": xe(1, 512, 9), "/dev/dri/renderD128": amdgpu(2, 64)}
    host.node.process(41, pod="player", files=files | {"/dev/dri/renderD190": xe(3, 1, 9)})

    def waking_reads():
        opened.clear()
        snapshot = host.snapshot()
        words = "_input", "_average", "gpu_busy", "gpu_metrics", "/fdinfo/"
        found = [path for path in opened if any(word in path for word in words)]
        opened[:] = [None]
        return snapshot, found

    snapshot, found = waking_reads()
    assert found == []
    assert [figures(card) for card in snapshot.devices] == [
        (0, 20 * GIB, 64 * GIB, None, None),
        (0, None, None, None, None),
    ]
    assert [(row.memory_bytes, row.utilization_ratio) for row in snapshot.usage] == [(None, 0)] * 2
    assert testing.render(snapshot).value("gpucollect_intel_asleep") == 1

    write(amd, {"power/runtime_status": "active"})
    snapshot, found = waking_reads()
    assert [path.rpartition("/")[2] for path in found if "/fdinfo/" in path] == ["4"]
    assert snapshot.devices[0].power_watts == 231
    assert testing.render(snapshot).value("gpucollect_amd_asleep") == 0


@pytest.mark.parametrize("spoil", [os.mkdir, lambda file: file.write_text("N/A\n")])
def test_a_card_that_refuses_a_read_is_down_and_keeps_its_names(host, spoil):
    folder = host.sysfs.amd(unique_id="1122334455667788")
    host.sysfs.amd(1)
    host.snapshot()
    for name in ("gpu_busy_percent", "unique_id"):
        (folder / name).unlink()
    spoil(folder / "gpu_busy_percent")
    first, second = host.snapshot().devices
    assert (first.up, first.utilization_ratio, first.power_watts, second.up) == (
        False,
        None,
        231,
        True,
    )
    assert "cannot read gpu_busy_percent" in first.error
    assert "1122334455667788" in first.aliases


def test_a_card_that_blocks_costs_only_itself_and_is_not_asked_again(host):
    busy = host.sysfs.amd() / "gpu_busy_percent"
    host.sysfs.amd(1)
    busy.unlink()
    os.mkfifo(busy)
    context = Context(procfs=str(host.node.procfs))
    source = AMDGPU.open(Settings(sysfs_path=host.sysfs.root, collector=context))
    try:
        assert [card.up for card in source.read(1).devices] == [False, True]
        assert [card.up for card in source.read(600).devices] == [False, True]
    finally:
        busy.write_text("1\n")
        source.close()


def test_cards_come_and_go(host):
    host.sysfs.amd(1)
    host.snapshot()
    host.sysfs.amd(0)
    assert [(card.up, card.index) for card in host.snapshot().devices] == [(True, 1), (True, 0)]
    shutil.rmtree(host.sysfs.root / "class/drm")
    snapshot = host.snapshot()
    assert [card.up for card in snapshot.devices] == [False, False]
    assert "left sysfs" in snapshot.sources[0].error


def test_an_installed_plugin_keeps_the_name_amdgpu_with_its_flag_and_metric(host, install):
    """The example of 0.3.0 declared these."""
    install(
        "amdgpu",
        """
import gpucollect, msgspec
from gpucollect import testing
class Settings(msgspec.Struct):
    sysfs_path: str = ""
HEAT = gpucollect.Metric(name="gpucollect_amd_sensor_temperature_celsius", help="Its own.")
CARD = testing.device("mine", vendor="amd", samples=[gpucollect.Sample(name=HEAT.name, value=7)])
@gpucollect.hookimpl
def gpucollect_sources():
    fields = {"name": "amdgpu", "vendor": "amd", "settings": Settings, "metrics": [HEAT]}
    return [testing.fixed_source(CARD, **fields)]
""",
    )
    host.sysfs.amd()
    host.sysfs.intel()
    flags = [f"--{name}.sysfs-path={host.sysfs.root}" for name in ("amdgpu", "intel-gpu")]
    flags += "--node-name=n1", "--disable=nvidia", f"--path.procfs={host.node.procfs}"
    result = run("collect", *flags, "--strict")
    series = testing.Series(result.stdout)
    assert series.value("gpucollect_amd_sensor_temperature_celsius", device_uuid="mine") == 7
    assert (len(series.find("gpucollect_device_up")), result.stderr) == (2, "")
