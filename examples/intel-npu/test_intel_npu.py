import time

import pytest
from gpucollect_intel_npu import SOURCE

from gpucollect import testing


@pytest.fixture
def counter(tmp_path):
    """A sysfs in `tmp_path` with one NPU, and the file of its busy microseconds."""
    device = tmp_path / "devices/0000:00:0b.0"
    link = tmp_path / "class/accel/accel0/device"
    device.mkdir(parents=True)
    link.parent.mkdir(parents=True)
    link.symlink_to(device)
    (device / "npu_busy_time_us").write_text("7000000\n")
    return device / "npu_busy_time_us"


def test_it_conforms(tmp_path, counter):
    testing.check_source(SOURCE, {"sysfs_path": tmp_path})


def test_the_pod_that_holds_it_gets_its_load(tmp_path, counter, monkeypatch):
    node = testing.Node(tmp_path)
    node.offer("npu.intel.com/accel", "accel0-0")
    node.pod("ml/detect", {"npu.intel.com/accel": ["accel0-0"]})
    with node.collector(SOURCE, settings={"intel-npu": {"sysfs_path": tmp_path}}) as collector:
        assert collector.snapshot().usage[0].utilization_ratio is None

        clock = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 1000)
        counter.write_text("257000000\n")
        series = testing.render(collector.snapshot())
    load = series.value("gpucollect_container_utilization_ratio", pod="detect")
    assert load == pytest.approx(0.25, rel=0.05)
