import yaml

from support.programs import ROOT, check, require

FOLDER = ROOT / "deploy/prometheus"


def test_promtool_passes_every_case():
    check(require("promtool"), "check", "rules", "rules.yaml", cwd=FOLDER)
    assert "SUCCESS" in check(require("promtool"), "test", "rules", "rules.test.yaml", cwd=FOLDER)


def test_every_alert_has_a_case_that_fires_one_that_does_not_and_a_runbook_line():
    groups = yaml.safe_load((FOLDER / "rules.yaml").read_text())["groups"]
    alerts = [rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule]
    tests = yaml.safe_load((FOLDER / "rules.test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(name, fires) for name in alerts for fires in (True, False)}
    manual = (ROOT / "docs/dashboards.md").read_text()
    assert [name for name in alerts if f"`{name}`" not in manual] == []
