import pytest
import yaml
from msgspec.structs import replace

from gpucollect import Device
from support.fleet import evaluates, gpu, history, node, series_of
from support.programs import ROOT, check, require

FOLDER = ROOT / "deploy/prometheus"
GROUPS = yaml.safe_load((FOLDER / "rules.yaml").read_text())["groups"]
FIRING = 'ALERTS{alertstate="firing"}'
RULES = [rule for group in GROUPS for rule in group["rules"]]


def test_promtool_passes_every_case():
    check(require("promtool"), "check", "rules", "rules.yaml", cwd=FOLDER)
    assert "SUCCESS" in check(require("promtool"), "test", "rules", "rules.test.yaml", cwd=FOLDER)


def test_every_alert_has_a_case_that_fires_one_that_does_not_and_a_runbook_line():
    alerts = [rule["alert"] for rule in RULES if "alert" in rule]
    tests = yaml.safe_load((FOLDER / "rules.test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(name, fires) for name in alerts for fires in (True, False)}
    manual = (ROOT / "docs/dashboards.md").read_text()
    assert [name for name in alerts if f"`{name}`" not in manual] == []


def test_every_query_is_short():
    assert [rule for rule in RULES if len(rule["expr"]) > 500] == []


@pytest.mark.parametrize("honor", [True, False])
def test_an_exporters_own_series_are_recorded_once_and_by_share(tmp_path, honor):
    """Two pods hold 60 of 150 bytes each. Asking for 1 % of the cores makes neither cheaper."""
    tenants = ("a", "x/thrifty", 60, 0.01, 9, 0.25), ("a", "y/plain", 60, None, 9, 0)
    agent = history("n1", [node([gpu("a", 18, 0.25)], *tenants)] * 4)
    lagging = history("n1", [node([gpu("A", 9, 1)], ("A", "x/gone", 150, 1, 9, 1))] * 4)
    cluster = [replace(one, node="unknown", mode="cluster") for one in lagging]
    target = {"honor": honor, "namespace": "monitoring", "pod": "agent", "node": "discovered"}
    series = series_of(agent, job="a", **target) | series_of(agent, job="again")
    series |= series_of(cluster, job="cluster", **target)
    x, y = '{namespace="x"}', '{namespace="y"}'
    expected = {"allocated": {x: 0.4, y: 0.4}, "used": {x: 0.25, y: 0}, "idle": {x: 0.15, y: 0.4}}
    cases = {f"namespace:gpucollect_cards_{word}:sum": one for word, one in expected.items()}
    cases["ALERTS{alertname!='GpucollectHeldButIdle'}"] = {}
    evaluates(tmp_path, series, cases, "3m", FOLDER / "rules.yaml")


def test_hosts_without_a_name_are_each_recorded_once(tmp_path):
    series = {}
    for card in "ab":
        host = history("unknown", [node([gpu(card)], (card, "x/one", 75, 0.5, 0, 0))] * 2)
        for scraper in ("one", "two"):
            series |= series_of(host, job=scraper, instance=card)
    expected = {"namespace:gpucollect_cards_allocated:sum": {'{namespace="x"}': 1}}
    evaluates(tmp_path, series, expected, "1m", FOLDER / "rules.yaml")


def test_a_lagging_copy_does_not_make_a_pod_that_works_in_bursts_idle(tmp_path):
    def at(load):
        return node([gpu("a", 9, load)], ("a", "x/infer", 150, 1, 9, load))

    agent = history("n1", [at(0.9 * (minute % 5 == 0)) for minute in range(66)])
    cluster = [replace(one, node="unknown", mode="cluster") for one in agent]
    series = series_of(agent, job="a") | series_of(cluster, start=1, job="cluster")
    evaluates(tmp_path, series, {FIRING: {}}, "64m", FOLDER / "rules.yaml")


def test_two_vendors_agents_on_one_node_each_name_their_idle_holder(tmp_path):
    vendors = "nvidia", "ascend"
    both = node(
        [replace(gpu(name, 9, 0.0), vendor=name) for name in vendors],
        *((name, f"x/{name}", 150, 1, 9, 0) for name in vendors),
    )
    series = {}
    for own in vendors:
        listed = (Device(id=name, vendor=name, up=None) for name in vendors if name != own)
        found = replace(
            both,
            devices=(*(one for one in both.devices if one.id == own), *listed),
            usage=tuple(row for row in both.usage if row.device_id == own),
        )
        series |= series_of(history("n1", [found] * 66), job="agents", instance=own)
    expected = {f"count by (pod) ({FIRING})": {'{pod="nvidia"}': 1, '{pod="ascend"}': 1}}
    evaluates(tmp_path, series, expected, "64m", FOLDER / "rules.yaml")


@pytest.mark.parametrize("changes", [{"container": "sibling"}, {"hpc_job": "1"}])
def test_work_elsewhere_in_the_holders_pod_is_no_trespass(tmp_path, changes):
    found = node(
        [gpu("a", 1 << 30, 0.4, memory_total_bytes=1 << 32, memory_allocatable_bytes=None)],
        ("a", "x/p", None, 1, 0, 0),
    )
    (own,) = found.usage
    other = replace(
        own, tenant=replace(own.tenant, **changes), memory_bytes=1 << 30, utilization_ratio=0.4
    )
    second = replace(
        other, tenant=replace(other.tenant, hpc_job="2"), memory_bytes=0, utilization_ratio=0
    )
    usage = (other, second) if "hpc_job" in changes else (own, other)
    series = series_of(history("n1", [replace(found, usage=usage)] * 66), job="a")
    evaluates(tmp_path, series, {FIRING: {}}, "64m", FOLDER / "rules.yaml")


@pytest.mark.parametrize(("source", "vendor"), [("amdgpu", "amd"), ("intel-gpu", "intel")])
def test_a_source_that_is_down_speaks_for_its_vendors_cards(tmp_path, source, vendor):
    series = {f'gpucollect_source_up{{node="n1",source="{source}"}}': "0x9"}
    series[f'gpucollect_device_up{{node="n1",vendor="{vendor}",device_uuid="a"}}'] = "0x9"
    expected = {f"count by (alertname) ({FIRING})": {'{alertname="GpucollectSourceDown"}': 1}}
    evaluates(tmp_path, series, expected, "8m", FOLDER / "rules.yaml")
