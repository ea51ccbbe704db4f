"""Conditions that a mapping raises."""

from contextlib import closing

import pytest

from gpucollect.upstream import Settings
from gpucollect_exporters import load_mapping
from gpucollect_exporters import source as shipped_source
from support.docs import blocks
from support.exporters import dcgm, page
from support.programs import ROOT

MINIMAL = '[labels]\nid = "sn"\n[utilization]\nmetric = "busy"\nunit = "percent"\n'
EXAMPLE = blocks((ROOT / "plugins/exporters/README.md").read_text(), "toml")[-1]


def reader(source, npu):
    def read(text):
        npu.page = text
        (card,) = source.read(30).devices
        return {one.code: (one.severity, one.count) for one in card.conditions}

    return read


@pytest.fixture
def read(npu):
    with closing(shipped_source("dcgm").open(Settings(url=npu.url))) as source:
        yield reader(source, npu)


def test_dcgms_states_last_while_they_are_true(read):
    sick = {"ECC_DBE_VOL_TOTAL": 3, "ROW_REMAP_FAILURE": 1, "CLOCKS_EVENT_REASONS": 0x44}
    copy_for_a_pod = dcgm(labels={"pod": "a"}, **sick)
    assert read(dcgm(**sick) + copy_for_a_pod) == {
        "uncorrected-ecc": ("critical", 3),
        "row-remap-failed": ("critical", 1),
        "thermal-throttling": ("warning", 1),
    }
    blank = 9223372036854775794
    unread = dcgm(ECC_DBE_VOL_TOTAL=blank, ROW_REMAP_FAILURE=blank, CLOCKS_EVENT_REASONS=4)
    assert read(unread).keys() == {"uncorrected-ecc", "row-remap-failed"}
    # An exporter may serve a state only while it is true, but a counter does not go away.
    assert read(dcgm()) == {"uncorrected-ecc": ("critical", 3)}
    assert read(dcgm(ECC_DBE_VOL_TOTAL=0)) == {}


def test_a_fault_that_is_never_read_again_expires(read, timers):
    assert read(dcgm(ECC_DBE_VOL_TOTAL=1))
    timers({"gpucollect_exporters._conditions._EVENT_SECONDS": 0})
    assert read(dcgm()) == {}


def test_the_last_xid_is_an_event_when_it_changes_and_then_expires(read, timers):
    assert [read(dcgm(XID_ERRORS=code)) for code in (0, 31, "NaN")] == [{}] * 3
    for code in (48, 48, None, 48, 45):
        assert read(dcgm(XID_ERRORS=code)) == {"xid-48": ("critical", 1)}
    read(dcgm(XID_ERRORS=48))
    assert read(dcgm(XID_ERROR=63)) == {"xid-48": ("critical", 2), "xid-63": ("warning", 1)}
    timers({"gpucollect_exporters._conditions._EVENT_SECONDS": 0})
    assert read(dcgm(XID_ERROR=63)) == {}


def test_a_users_mapping_raises_by_value_range_and_label(tmp_path, npu):
    hot = 'code = "hot"\nmetric = "heat"\nvalues = [[90, inf]]\nwhere = { part = "chip" }\n'
    off = 'code = "link-down"\nmetric = "link"\nvalues = 0\n'
    path = tmp_path / "zeta.toml"
    path.write_text(f"{MINIMAL}{EXAMPLE}\n[[conditions]]\n{hot}[[conditions]]\n{off}")
    with closing(load_mapping(path).open(Settings(url=npu.url))) as source:
        read = reader(source, npu)
        assert read(page({"sn": "a", "part": "board"}, busy=1, heat=95, link=1)) == {}
        sick = page({"sn": "a", "part": "chip"}, busy=1, heat=90, link=0, zeta_last_fault=2**31)
        assert read(sick).keys() == {"hot", "link-down", "fault-2147483648"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('metric = "m"', r"conditions\[1\].code: it is missing"),
        ('code = "a b"\nmetric = "m"', "letters, digits and dashes"),
        ('code = "a"\nmetric = "m"\nseverity = "fatal"', "info, warning or critical"),
        ('code = "a"\nmetric = "m"\nvalues = [[2, 1]]', "lowest, highest"),
        ('code = "a"\nmetric = "m"\nmesage = ""', "did you mean 'message'"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, table, message):
    path = tmp_path / "zeta.toml"
    path.write_text(f"{MINIMAL}[[conditions]]\n{table}\n")
    with pytest.raises(ValueError, match=message):
        load_mapping(path)
