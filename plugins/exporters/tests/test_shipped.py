"""The shipped mappings, on captures and on the traps that their exporters set."""

import pytest

import gpucollect_exporters
from gpucollect.testing import check_source
from support import GIB, MIB
from support.cli import embedded, run
from support.exporters import dcgm, dcgm_4_9, figures, page

ONE = "00000000-0000-0000-0000-000000000001"
# Utilization, bytes used, bytes in all, degrees and watts, worked out by hand from each file.
SAMPLES = {
    "real-dcgm-t4": ("dcgm", {f"GPU-{ONE}": (0, 0, 16105078784, 24, 14.512)}),
    "real-amd-early-fragment": ("amd", {ONE: (0, None, 68702000000, None, 41)}),
    "real-hygon-fragment": (
        "hygon",
        {
            "SERIAL0000000001": (None, None, 34342961152, 46, None),
            "SERIAL0000000002": (None, None, 34342961152, 47, None),
        },
    ),
    "reconstructed-amd": ("amd", {"node-a-0": (0.87, 157286400000, 206141652992, 66, 540)}),
    "reconstructed-cambricon": ("cambricon", {ONE: (0.4, 8 * GIB, 24 * GIB, 48, 71)}),
    "reconstructed-hygon": ("hygon", {"SERIAL0000000001": (0.3, 4 * GIB, 34342961152, 46, 112)}),
    "reconstructed-intel-1x": ("intel", {ONE: (0.42, 4 * GIB, 16 * GIB, 57, 88.5)}),
    "reconstructed-metax": ("metax", {f"GPU-{ONE}": (0.55, 16 * GIB, 64 * GIB, 41.25, 183.5)}),
}


@pytest.fixture
def read(npu):
    def cards(name, text):
        npu.page = text
        check_source(gpucollect_exporters.source(name), {"url": npu.url})
        with embedded(**{name: {"url": npu.url}}) as collector:
            return collector.snapshot().devices

    return cards


def test_every_sample_is_covered(samples):
    assert {path.stem for path in samples.glob("other-exporters/*.prom")} == SAMPLES.keys()


@pytest.mark.parametrize("file", SAMPLES)
def test_a_sample_gives_the_right_bytes_ratios_and_watts(samples, read, file):
    name, expected = SAMPLES[file]
    devices = read(name, (samples / f"other-exporters/{file}.prom").read_text())
    assert {device.id: figures(device) for device in devices} == expected
    assert {(d.up, d.vendor) for d in devices} == {(True, name.replace("dcgm", "nvidia"))}


def test_each_is_inactive_until_given_a_url():
    listing = run("plugins", "--disable=nvidia", "--disable=ascend").stdout
    for name in ("dcgm", "cambricon", "hygon", "metax", "amd", "intel"):
        assert f"inactive set --{name}.url or --{name}.prometheus-url" in " ".join(listing.split())


def test_dcgm_identity_and_energy(read):
    labels = {"pci_bus_id": "00000000:00:1E.0", "modelName": "Tesla T4", "gpu": 3}
    (card,) = read("dcgm", dcgm(labels=labels, TOTAL_ENERGY_CONSUMPTION=48287135000))
    assert (card.pci_bus_id, card.model, card.index) == ("0000:00:1e.0", "Tesla T4", 3)
    assert (card.energy_joules, card.utilization_ratio) == (48287135, 0.57)


@pytest.mark.parametrize("blank", [9223372036854775794, 2147483634, 140737488355330, "NaN"])
def test_dcgms_blank_values_are_missing(read, blank):
    (card,) = read("dcgm", dcgm(FB_USED=blank, GPU_TEMP=blank, POWER_USAGE=blank))
    assert figures(card) == (0.57, None, None, None, None)


@pytest.mark.parametrize(
    ("fields", "total"),
    [
        ({"FB_RESERVED": None}, 14913 * MIB),
        ({"FB_FREE": None}, None),
        ({"FB_TOTAL": 4096}, 4 * GIB),
    ],
)
def test_dcgms_total_depends_on_the_operators_field_list(read, fields, total):
    assert read("dcgm", dcgm(**fields))[0].memory_total_bytes == total


def test_a_figure_that_dcgm_repeats_for_each_pod_counts_once(read):
    (card,) = read("dcgm", "".join(dcgm(labels={"pod": pod}, POWER_USAGE=70) for pod in "ab"))
    assert figures(card) == (0.57, 3000 * MIB, 15360 * MIB, None, 70)


def test_mig_instances_are_partitions_and_power_stays_on_the_card(read):
    def instance(number, used, active):
        labels = {"GPU_I_ID": number, "GPU_I_PROFILE": "1g.10gb"}
        fields = {"GPU_UTIL": 0, "FB_USED": used, "FB_FREE": 9984 - used, "FB_RESERVED": 0}
        busy = page({"UUID": "GPU-a"} | labels, DCGM_FI_PROF_GR_ENGINE_ACTIVE=active)
        return dcgm(labels=labels, POWER_USAGE=250, **fields) + busy

    (card,) = read("dcgm", instance(10, 24, 0) + instance(7, 1000, 0.5))
    assert figures(card) == (None, GIB, None, None, 250)
    assert [(p.id, p.profile, p.utilization_ratio) for p in card.partitions] == [
        ("7", "1g.10gb", 0.5),
        ("10", "1g.10gb", 0),
    ]
    assert card.partitions[0].memory_total_bytes == 9984 * MIB


def test_dcgms_new_names_are_read_in_their_own_units(read):
    sensors = {"GPU_TEMP_CELSIUS": 44, "BOARD_POWER_WATTS": 68.5, "GPU_ENERGY_JOULES_TOTAL": 900}
    (card,) = read("dcgm", dcgm_4_9({"DCGM_FI_SYSTEM_DRIVER_VERSION": "615.1"}, **sensors))
    assert figures(card) == (0.57, 3000 * MIB, 15360 * MIB, 44, 68.5)
    assert (card.energy_joules, card.driver_version) == (900, "615.1")


@pytest.mark.parametrize("blank", [9223372036854775794, 2147483634, 140737488355330, "NaN"])
def test_dcgms_blank_values_are_missing_under_the_new_names(read, blank):
    fields = ("GPU_UTIL_RATIO", "FB_USED_BYTES", "FB_FREE_BYTES", "GPU_ENERGY_JOULES_TOTAL")
    (card,) = read("dcgm", dcgm_4_9(**dict.fromkeys(fields, blank)))
    assert (*figures(card)[:3], card.energy_joules) == (None, None, 15360 * MIB, None)


@pytest.mark.parametrize(
    ("text", "used", "total"),
    [
        (dcgm_4_9(FB_CAPACITY_BYTES=None), 3000 * MIB, 15360 * MIB),
        (dcgm_4_9(FB_USED_BYTES=2 * GIB), 2 * GIB, 15360 * MIB),
        (dcgm() + dcgm_4_9(), 3000 * MIB, 15360 * MIB),
        (dcgm(FB_FREE=None, FB_FREE_BYTES=11913 * MIB), 3000 * MIB, None),
        (dcgm_4_9(FB_USED_BYTES=None), 3000 * MIB, 15360 * MIB),
        (dcgm(FB_USED=None, FB_TOTAL=15360), 3000 * MIB, 15360 * MIB),
        (dcgm(FB_USED=None, FB_RESERVED=None, FB_TOTAL=15360), None, 15360 * MIB),
        (dcgm(FB_USED=None, FB_TOTAL=4096), None, 4 * GIB),
    ],
    ids=["sum", "2GiB", "both", "mixed", "rest", "old-rest", "no-reserve", "negative"],
)
def test_dcgms_memory_from_whichever_fields_it_serves(read, text, used, total):
    assert figures(read("dcgm", text)[0])[1:3] == (used, total)


@pytest.mark.parametrize("name", ["GR_ENGINE_ACTIVE", "GR_ENGINE_UTIL_RATIO"])
def test_the_graphics_engine_stands_in_for_utilization(read, name):
    engine = page({"UUID": "GPU-a"}, **{f"DCGM_FI_PROF_{name}": 0.41})
    assert read("dcgm", dcgm(GPU_UTIL=None) + engine)[0].utilization_ratio == 0.41
    assert read("dcgm", dcgm_4_9() + engine)[0].utilization_ratio == 0.57


def test_mig_instances_under_dcgms_new_names(read):
    def instance(number, used, active):
        memory = {"FB_CAPACITY_BYTES": 10 * GIB, "FB_FREE_BYTES": None, "FB_USED_BYTES": used}
        busy = page({"UUID": "GPU-a", "GPU_I_ID": number}, DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO=active)
        return busy + dcgm_4_9({"GPU_I_ID": number}, BOARD_POWER_WATTS=250, **memory)

    (card,) = read("dcgm", instance(7, GIB, 0.5) + instance(8, 3 * GIB, 0.25))
    assert figures(card) == (None, 4 * GIB, None, None, 250)
    assert [
        (p.utilization_ratio, p.memory_used_bytes, p.memory_total_bytes) for p in card.partitions
    ] == [(0.5, GIB, 10 * GIB), (0.25, 3 * GIB, 10 * GIB)]


def test_a_metax_cards_dies_are_merged(read):
    def die(number, busy, degrees, state):
        labels = {"uuid": "u", "die_id": number}
        memory = page(labels | {"type": "vram"}, mx_memory_used=1 << 20, mx_memory_total=32 << 20)
        host = page(labels | {"type": "xtt"}, mx_memory_used=8192, mx_memory_total=2.64e8)
        rest = page(labels, mx_gpu_usage=busy, mx_chip_hotspot_temp=degrees, mx_gpu_state=state)
        return memory + host + rest

    text = die(0, 80, 50, 1) + die(1, 20, 61, 0) + page({"uuid": "u"}, mx_board_power=300500)
    (card,) = read("metax", text)
    assert (*figures(card), card.healthy) == (0.5, 2 * GIB, 64 * GIB, 61, 300.5, False)


def test_cambricons_slices_are_not_the_card(read):
    whole = page({"uuid": "u", "vf": ""}, mlu_utilization=40, mlu_power_usage=71, mlu_health=1)
    (card,) = read("cambricon", page({"uuid": "u", "vf": 1}, mlu_utilization=80) + whole)
    assert (card.utilization_ratio, card.power_watts, card.healthy) == (0.4, 71, True)


@pytest.mark.parametrize("busy", ["hcu_utilizationrate", "hcu_util_percent"])
def test_hygons_new_name(read, busy):
    labels = {"device_id": "SN7", "minor_number": 2}
    memory = page(labels, hcu_usedmemory_bytes=3 * GIB, hcu_memorycap_bytes=32 * GIB)
    rest = page(labels, hcu_temp=48, hcu_power_usage=150, vhcu_utilizationrate=90, **{busy: 20})
    (card,) = read("hygon", memory + rest)
    assert (card.vendor, *figures(card)) == ("hygon", 0.2, 3 * GIB, 32 * GIB, 48, 150)
    assert "HCU-SN7" in card.aliases


def amd(gpu, partition, **values):
    labels = {"hostname": "h", "gpu_id": gpu, "gpu_partition_id": partition, "serial_number": "s"}
    return page(labels, gpu_used_vram=1024, gpu_total_vram=24576, **values)


def test_amd_without_a_prefix_and_with_other_sensors(read):
    sensors = {"gpu_junction_temperature": 0, "gpu_edge_temperature": 48}
    (card,) = read("amd", amd(0, "NA", gpu_power_usage=65535, gpu_package_power=310, **sensors))
    assert figures(card) == (None, GIB, 24 * GIB, 48, 310)


@pytest.mark.parametrize(
    ("second_id", "expected"),
    [
        (0, [(0.9, 2 * GIB, 48 * GIB, None, 500)]),
        (1, [(0.9, GIB, 24 * GIB, None, 500), (None, GIB, 24 * GIB, None, None)]),
    ],
)
def test_the_zeros_of_amds_later_partitions_are_not_readings(read, second_id, expected):
    first = amd(0, 0, gpu_gfx_activity=90, gpu_power_usage=500)
    devices = read("amd", first + amd(second_id, 1, gpu_gfx_activity=0, gpu_power_usage=0))
    assert [figures(device) for device in devices] == expected


def test_intels_tiles_are_used_only_without_a_series_for_the_card(read):
    def part(ratio, used, **tile):
        return page({"uuid": "u"} | tile, xpum_engine_ratio=ratio, xpum_memory_used_bytes=used)

    tiles = part(0.2, GIB, sub_dev=0) + part(0.6, 2 * GIB, sub_dev=1)
    assert figures(read("intel", tiles)[0])[:3] == (0.4, 3 * GIB, None)
    whole = part(0.5, 4 * GIB) + page({"uuid": "u"}, xpum_memory_ratio=0)
    assert figures(read("intel", tiles + whole)[0])[:3] == (0.5, 4 * GIB, None)


def test_intel_2(read):
    def of(values, **labels):
        return page({"pci_bdf": "0000:4D:00.0"} | labels, **values)

    text = "".join(
        (
            of({"hw_gpu_utilization_ratio": 0.9}, hw_gpu_task="compute", hw_name="e0"),
            of({"hw_gpu_utilization_ratio": 0.1}, hw_gpu_task="copy", hw_name="e1"),
            of(
                {"hw_memory_usage_bytes": GIB, "hw_memory_size_bytes": 16 * GIB},
                hw_memory_location="device",
            ),
            of({"hw_memory_usage_bytes": 9 * GIB}, hw_memory_location="system"),
            of({"hw_temperature_celsius": 60}, hw_sensor_location="gpu", statistic="max"),
            of({"hw_temperature_celsius": 75}, hw_sensor_location="memory", statistic="max"),
            of({"hw_power_watts": 120}, hw_sensor_location="card"),
            of({"hw_power_watts": 95}, hw_sensor_location="package"),
        )
    )
    (card,) = read("intel", text)
    assert (card.id, *figures(card)) == ("0000:4d:00.0", 0.5, GIB, 16 * GIB, 60, 120)


def test_one_dies_figure_does_not_pass_for_the_cards(read):
    first = page({"uuid": "u", "die_id": 0}, mx_gpu_usage=80, mx_chip_hotspot_temp=50)
    (card,) = read("metax", first + page({"uuid": "u", "die_id": 1}, mx_chip_hotspot_temp=60))
    assert figures(card) == (None, None, None, 60, None)


def test_the_cards_own_series_is_found_under_a_targets_pod_label(read):
    share = dcgm(labels={"pod": "exporter", "exported_pod": "a"}, GPU_UTIL=30)
    assert read("dcgm", share + dcgm(labels={"pod": "exporter"}))[0].utilization_ratio == 0.57


def warnings(npu, name, text):
    npu.page = text
    with embedded(**{name: {"url": npu.url}}) as collector:
        (status,) = (one for one in collector.snapshot().sources if one.name == name)
    return status.warnings


@pytest.mark.parametrize(
    ("name", "sensor", "busy", "used"),
    [
        ("dcgm", "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_GPU_UTIL_RATIO", "DCGM_FI_DEV_FB_USED_BYTES"),
        ("amd", "amd_gpu_edge_temperature", "amd_gpu_gfx_activity", "amd_gpu_used_vram"),
        ("cambricon", "mlu_temperature", "mlu_utilization", "mlu_memory_used"),
        ("hygon", "dcu_temp", "dcu_utilizationrate", "dcu_usedmemory_bytes"),
        ("intel", "xpum_power_watts", "xpum_engine_ratio", "xpum_memory_used_bytes"),
        ("metax", "mx_chip_hotspot_temp", "mx_gpu_usage", "mx_memory_used"),
    ],
)
def test_a_main_figure_that_the_page_lacks_is_named(npu, name, sensor, busy, used):
    labels = dict.fromkeys(("UUID", "uuid", "gpu_uuid", "device_id"), "u") | {"type": "vram"}
    for present, absent in ((busy, used), (used, busy)):
        (warning,) = warnings(npu, name, page(labels, **{sensor: 50, present: 1}))
        assert absent in warning
    assert warnings(npu, name, page(labels, **{busy: 1, used: 1})) == ()


def test_a_card_under_mig_needs_no_utilization_but_its_instances_do(npu):
    labels = {"UUID": "GPU-a", "GPU_I_ID": 7}
    memory = dcgm(labels=labels, GPU_UTIL=None)
    assert warnings(npu, "dcgm", memory + page(labels, DCGM_FI_PROF_GR_ENGINE_ACTIVE=0)) == ()
    (warning,) = warnings(npu, "dcgm", memory)
    assert warning.startswith("partition-utilization: no partition has a value; check DCGM_FI_PROF")


def test_a_figure_with_a_known_cause_gets_no_second_warning(npu):
    (warning,) = warnings(npu, "dcgm", dcgm_4_9(GPU_UTIL_RATIO=57))
    assert "DCGM_FI_DEV_GPU_UTIL_RATIO has a value that is impossible in ratio" in warning


@pytest.mark.parametrize(
    ("stuck", "active", "expected"), [(0, 0.93, 0.93), (0, 0, 0), (5, 1, 0.05)]
)
def test_a_utilization_of_zero_gives_way_to_a_later_field(read, stuck, active, expected):
    text = dcgm(GPU_UTIL=stuck) + page({"UUID": "GPU-a"}, DCGM_FI_PROF_GR_ENGINE_ACTIVE=active)
    assert read("dcgm", text)[0].utilization_ratio == expected
