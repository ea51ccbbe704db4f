from hypothesis import given
from hypothesis import strategies as st

from gpucollect_demo._node import simulate
from support.cli import collect
from support.sources import snapshot_of, spec


def test_the_demo_shows_every_way_of_holding_a_card():
    series = collect("--demo")
    assert series.use("pretrain-0")[2:] == ("exclusive", "exclusive")
    assert series.use("assistant-0")[2:] == ("measured", "measured")
    assert series.use("classify-0")[::2] == (10485760000, "proportional")
    assert series.use("notebook-0") == (0, 0, "measured", "measured")
    assert series.use("detect-0", partition="MIG-simulated-a")[0] == 26_000 << 20
    assert series.value("device_tenants", device_uuid="GPU-simulated-4") == 0


def test_every_device_is_marked_as_simulated():
    series = collect("--demo")
    for name in series.by("device_uuid", "device_info"):
        assert "simulated" in name
        assert series.labels("device_info", device_uuid=name)["model"].startswith("Simulated ")


def test_it_is_off_unless_asked_for_and_then_stands_alone(driver):
    assert collect().by("source", "source_up") == {"nvidia": 1}
    assert collect("--demo").by("source", "source_up") == {"demo": 1}


@given(st.floats(0, 1e8))
def test_its_readings_are_possible_at_any_time(seconds):
    (source,) = snapshot_of(spec(simulate(seconds))).sources
    assert (source.up, source.warnings) == (True, ())
