"""A user's own mapping: how it is given, and how its mistakes are reported."""

import re
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucollect
from gpucollect.upstream import Settings
from gpucollect_exporters import load_mapping
from support import GIB
from support.cli import collect, run
from support.docs import blocks
from support.exporters import dcgm, figures, page
from support.programs import ROOT

README = (ROOT / "plugins/exporters/README.md").read_text()
ACME = blocks(README, "toml")[0]
(PAGE,) = blocks(README, "text")
MINIMAL = '[labels]\nid = "sn"\n[utilization]\nmetric = "busy"\nunit = "percent"\n'


@pytest.fixture
def mapping(tmp_path):
    path = tmp_path / "acme.toml"
    path.write_text(ACME)
    return path


def read(path, url):
    with closing(load_mapping(path).open(Settings(url=url))) as source:
        return source.read(30)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_the_readmes_mapping_however_it_was_saved(mapping, npu, encoding):
    npu.page = PAGE
    mapping.write_bytes(ACME.replace("\n", "\r\n").encode(encoding))
    (card,) = read(mapping, npu.url).devices
    assert (card.id, card.vendor, *figures(card)) == (
        "A1",
        "acme",
        0.5,
        4 * GIB,
        16 * GIB,
        None,
        72.5,
    )


def test_a_version_1_mapping_opens_whole(npu):
    npu.page = page({"sn": "a", "die": 0, "kind": "x"}, p_used=1, p_free=3, p_half=0.5, p_ok=1)
    (card,) = read(ROOT / "tests/data/mapping-v1.toml", npu.url).devices
    assert (*figures(card)[:3], card.healthy) == (0.25, GIB, 8 * GIB, True)


def test_it_becomes_a_source_by_flag_variable_config_or_argument(mapping, npu, monkeypatch):
    npu.page = PAGE
    config = mapping.with_name("gpucollect.conf")
    config.write_text(f'[exporters]\nmapping = "{mapping}"\n[acme]\nurl = "{npu.url}"\n')
    by_flag = collect("--source=acme", "--acme.url", npu.url, "--exporters.mapping", mapping)
    assert by_flag.value("device_power_watts") == 72.5
    assert collect("--source=acme", "--config", config).stable() == by_flag.stable()
    settings = {"exporters": {"mapping": mapping}, "acme": {"url": npu.url}}
    with gpucollect.Collector.from_plugins(only=["acme"], settings=settings) as collector:
        assert collector.snapshot().devices[0].power_watts == 72.5
    monkeypatch.setenv("GPUCOLLECT_EXPORTERS_MAPPING", str(mapping.parent))
    monkeypatch.setenv("GPUCOLLECT_ACME_URL", npu.url)
    assert collect("--source=acme").stable() == by_flag.stable()


def test_a_file_takes_the_place_of_the_shipped_one_of_its_name(mapping, npu):
    npu.page = PAGE
    flags = ("--exporters.mapping", mapping.rename(mapping.with_name("hygon.toml")))
    series = collect("--source=hygon", *flags, "--hygon.url", npu.url)
    assert series.value("device_power_watts", vendor="hygon") == 72.5


def test_a_bad_file_costs_only_its_own_source(mapping, npu):
    npu.page = dcgm()
    mapping.write_text(MINIMAL.replace("unit", "units"))
    mapping.with_name("a copy.toml").write_text(MINIMAL)
    mapping.with_name("kubernetes.toml").write_text(MINIMAL)
    flags = ("--exporters.mapping", mapping.parent, "--acme.url", npu.url, "--dcgm.url", npu.url)
    listing = run("plugins", "--disable=nvidia", *flags).stdout
    assert re.search(rf"source acme +down +{mapping}: utilization.units: unknown key", listing)
    assert re.search(r"source dcgm +up", listing)
    assert re.search(r"exporters .*'kubernetes' is already taken", listing)
    assert re.search(r"kubernetes .*source kubernetes +inactive +give", listing)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--exporters.mapping=no.toml", "no such mapping file"), ("--exporters.estimate=x", "'x'")],
)
def test_wrong_usage_is_one_line(flag, cause):
    (line,) = run("collect", flag, status=2).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL.replace("utilization", "utilisation"), "utilisation: unknown key; did you mean"),
        (MINIMAL.replace("percent", "%"), "utilization.unit: '%' is not one of percent, ratio"),
        (MINIMAL.replace('unit = "percent"', ""), "utilization.unit: it is missing"),
        (MINIMAL.replace('"busy"', "'busy{a=\"b\"}'"), "utilization.metric: .*filter in `where`"),
        (MINIMAL.replace('id = "sn"', ""), "labels.id: it is missing"),
        (MINIMAL.replace('"sn"', '"{sn"'), "labels.id: .*labels in braces"),
        (MINIMAL + "where = { die = 0 }", "utilization.where: .*quoted values"),
        (MINIMAL + 'parts = "die"', "utilization.merge: it is missing"),
        (MINIMAL + 'parts = "die"\nmerge = "avg"', "utilization.merge: 'avg'.*sum"),
        (MINIMAL + "no-reading = [[9, 1]]", "utilization.no-reading: .*lowest, highest"),
        (MINIMAL + "scale = 0", "utilization.scale: 0 is not valid"),
        (MINIMAL + '[[power]]\nmetric="a"\nunit="W"\n[[power]]\nunit="W"', r"power\[2\].metric"),
        (MINIMAL + '[partition-memory-used]\nmetric="a"\nunit="GB"', "labels.partition"),
        ('power = "watts"\n' + MINIMAL, "power: it must be a table"),
        ('resources = "gpu"\n' + MINIMAL, "resources: .*example.com/gpu"),
        (MINIMAL + '[renamed]\nbusy = "b"', "renamed: .*bytes.OLD_NAME"),
        (MINIMAL + '[renamed]\nratio.bussy = "b"', "renamed.ratio.bussy: no figure"),
        (MINIMAL + '[renamed]\nbytes.busy = "b"', "renamed.bytes.busy: no figure"),
        ("version = 2\n" + MINIMAL, "version: this gpucollect reads 1"),
        ('[labels]\nid = "sn"', "it maps no figure"),
        (MINIMAL + "= 1", ".*line 6"),
    ],
)
def test_a_mistake_is_reported_with_file_and_key(mapping, text, message):
    mapping.write_text(text)
    with pytest.raises(ValueError, match=f"^{mapping}: {message}"):
        load_mapping(mapping)


@given(st.integers(0, len(ACME)), st.integers(0, 9), st.text('[]{}="\n.a1', max_size=4))
def test_any_damage_is_a_value_error_or_harmless(tmp_path_factory, start, length, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text(ACME[:start] + junk + ACME[start + length :])
    try:
        outcome = load_mapping(path).name
    except ValueError as error:
        outcome = str(error)
    assert outcome == "damaged" or outcome.startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("other 1\n", "no samples such as busy"),
        ('busy{serial="a"} 5\n', "no sample has the labels for an ID: sn"),
        ('busy{sn="a"} 550\n', "utilization: busy has a value that is impossible in percent"),
        ('busy{sn="a",vf="1"} 5\nbusy{sn="a",vf="2"} 6\n', "several values that differ in vf"),
        ('busy{sn="a"} 5 @400\n', "stale by more than --acme.max-age, 150 s"),
    ],
)
def test_a_page_that_does_not_fit_gives_no_figure_and_says_why(mapping, npu, text, cause):
    mapping.write_text(MINIMAL)
    npu.page = text
    reading = read(mapping, npu.url)
    assert cause in reading.error
    assert not any(device.up or device.utilization_ratio for device in reading.devices)


@pytest.mark.parametrize("second", ["-1", "150", "1,5"])
def test_a_bad_part_does_not_vanish_in_the_mean(mapping, npu, second):
    npu.page = PAGE.replace('core="1"} 20', f'core="1"}} {second}').replace("} 80", "} 40")
    reading = read(mapping, npu.url)
    assert figures(reading.devices[0])[:2] == (None, 4 * GIB)
    assert any(warning.startswith("utilization: zeta_busy") for warning in reading.warnings)


def test_a_figure_that_matches_nothing_gets_a_warning(mapping, npu):
    npu.page = PAGE
    mapping.write_text(ACME.replace('"used"', '"Used"'))
    (warning,) = read(mapping, npu.url).warnings
    assert warning.startswith("memory-used: no card has a value; check zeta_memory_mib")


@pytest.mark.parametrize("name", ["amdgpu", "slurm", "otlp", "history"])
def test_a_file_keeps_a_name_that_a_later_release_has_built_in(tmp_path, name):
    (file := tmp_path / f"{name}.toml").write_text(
        (ROOT / "tests/data/mapping-v1.toml").read_text()
    )
    flags = f"--exporters.mapping={file}", f"--{name}.url=127.0.0.1:1"
    assert "already taken" not in run("plugins", *flags).stdout
