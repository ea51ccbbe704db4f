"""Third-party packages, found through their entry points by the real command."""

import re

import pytest

from support.cli import collect, run
from support.series import Series

ACME = """
import gpucollect

GPUCOLLECT_API = 1

class Acme:
    def read(self, timeout: float) -> gpucollect.Reading:
        card = gpucollect.Device(id="acme-0", vendor="acme", model="X1", memory_total_bytes=2**34,
                                 memory_used_bytes=2**30, utilization_ratio=0.5)
        return gpucollect.Reading(devices=(card,))

    def close(self) -> None: ...

@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [gpucollect.SourceSpec(name="acme", open=lambda settings: Acme())]
"""
ECHO = """
import msgspec, gpucollect
print("noise on import")

class Settings(msgspec.Struct):
    long_word: str = "default"
    loud: bool = True
    tags: list[int] = []

class Echo:
    def __init__(self, settings):
        self.model = f"{settings.long_word} {settings.loud} {settings.tags}"
    def read(self, timeout):
        print("noise on read")
        return gpucollect.Reading(devices=[gpucollect.Device(id="e", vendor="e", model=self.model)])
    def close(self): ...

@gpucollect.hookimpl
def gpucollect_sources():
    return [gpucollect.SourceSpec(name="echo", open=Echo, settings=Settings)]
"""
SCHEMA = """
import gpucollect as g

def samples(snapshot):
    for device in snapshot.devices:
        yield g.Sample(name="used_mib", labels={"card": device.id}, value=1024)
        yield g.Sample(name="used_mib", labels={"card": device.id}, value=1)
        yield g.Sample(name="undeclared", value=1)

@g.hookimpl
def gpucollect_schemas():
    metrics = [g.Metric(name="used_mib", help="Used.")]
    return [g.Schema(name="mib", metrics=metrics, samples=samples),
            g.Schema(name="twin", metrics=metrics, samples=samples),
            g.Schema(name="broken", metrics=[], samples=lambda snapshot: 1 / 0)]
"""


def returning(expression, signature="gpucollect_sources()"):
    return f"import gpucollect as g\n@g.hookimpl\ndef {signature}: return {expression}\n"


def acme_with(arguments):
    return ACME.replace("Acme())]", f"Acme(), {arguments})]")


def listing(*arguments):
    rows = [re.split(r"\s{2,}", line) for line in run("plugins", *arguments).stdout.splitlines()]
    return {row[0]: row[1:] for row in rows[1:]}


def test_a_minimal_plugin_is_listed_and_scraped(install):
    install("acme", ACME)
    assert listing()["acme"] == ["a-acme 1.2", "source acme", "up"]
    series = collect("--source", "acme")
    assert series.value("device_memory_used_bytes", vendor="acme", device_uuid="acme-0") == 2**30


def test_the_built_ins_are_plugins_like_any_other():
    rows = listing("--demo")
    assert {name: row[2] for name, row in rows.items()} == {
        "agents": "disabled",
        "ascend": "disabled",
        "compat": "available",
        "demo": "up",
        "drm": "disabled",
        "exporters": "disabled",
        "hami-core": "disabled",
        "history": "available",
        "kubelet": "disabled",
        "kubernetes": "disabled",
        "nvidia": "disabled",
        "otlp": "available",
        "slurm": "disabled",
    }


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(1)", "SystemExit"),
        ("import asyncio; raise asyncio.CancelledError", "CancelledError"),
        ("class E(Exception): __str__ = None\nraise E", "E (plugin_aaa.py:2)"),
        ("def f(:", "SyntaxError"),
        ("GPUCOLLECT_SETTINGS = dict\n" + returning("[]"), "msgspec Struct"),
        (returning("exit(3)"), "SystemExit"),
        (returning("g.SourceSpec(name='b', open=id)"), "must return a list, not SourceSpec"),
        (returning("[g.SourceSpec(name='nvidia', open=id)]"), "'nvidia' is already taken"),
        (returning("[g.SourceSpec(name='b', open=id, vendor=7)]"), "must be text"),
        (returning("[g.SourceSpec(name='b', open=id, metrics=None)]"), "must be a list"),
        (returning("[g.SourceSpec(name='b', open=id, resources='a.io/b')]"), "must be a list"),
        (returning("[g.SourceSpec(name='b', open=id, resources=['gpu'])]"), "must look like"),
        ("GPUCOLLECT_API = 2", "needs plugin API 2"),
        ("def gpucollect_sources(): return []", "no hook marked"),
        (returning("[]", "gpucollect_sources(extra)"), "extra"),
        (returning("[]", "gpucollect_source()"), "unknown hook"),
        (returning("None"), "must return a list, not NoneType"),
        (returning("7"), "must return a list"),
        (returning("[7]"), "expected a SourceSpec"),
        (returning("[g.SourceSpec(name='ascend', open=id)]"), "'ascend' is already taken"),
        (returning("[g.SourceSpec(name='a b', open=id)]"), "source name 'a b'"),
        (returning("[g.SourceSpec(name='b', open=id, settings=dict)]"), "msgspec Struct"),
    ],
)
def test_a_broken_plugin_costs_only_itself_and_the_listing_says_why(install, code, cause):
    install("acme", ACME)
    install("aaa", code)
    rows = listing("--aaa.flag", "value")
    assert rows["aaa"][2] == "failed"
    assert cause in rows["aaa"][3]
    assert (rows["acme"][2], rows["ascend"][1]) == ("up", "source ascend")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("name='gpucollect_acme_x y'", "not a legal metric name"),
        ("name='acme_x'", "must start with 'gpucollect_acme_'"),
        ("name='gpucollect_device_up'", "among the core's names"),
        ("name='gpucollect_acme_x', type='counter'", "must end in '_total'"),
        ("name='gpucollect_acme_x', unit='bytes'", "must end in its unit"),
        ("name='gpucollect_acme_good'", "already taken"),
        ("name='gpucollect_acme_good_total', type='counter'", "already taken"),
    ],
)
def test_a_bad_metric_costs_only_itself(install, fields, cause):
    good, bad = (
        f"gpucollect.Metric(help='', {f})" for f in ("name='gpucollect_acme_good'", fields)
    )
    sample = "samples=[gpucollect.Sample(name='gpucollect_acme_good', value=3)], model="
    install("acme", acme_with(f"metrics=[{good}, {bad}]").replace("model=", sample))
    assert re.search(
        rf"acme .* failed .*{cause}.*left out\n.*source acme +up", run("plugins").stdout
    )
    assert collect("--source=acme").value("acme_good") == 3


@pytest.mark.parametrize(
    ("old", "new", "state", "cause"),
    [
        ("return gpucollect.Reading(devices=(card,))", "return [card]", "down", "not list"),
        ("return gpucollect.Reading(devices=(card,))", "raise SystemExit", "down", "SystemExit"),
        ("settings: Acme()", "settings: None", "down", "must return an object that has read()"),
        ("ratio=0.5", "ratio=50", "up", "impossible utilization_ratio"),
        ("Acme())]", "Acme(), settings=Faulty)]", "down", "settings class failed: KeyError"),
    ],
)
def test_a_source_that_misbehaves_is_explained(install, old, new, state, cause):
    faulty = "import msgspec\nclass Faulty(msgspec.Struct):\n def __post_init__(self): {}[1]\n"
    install("acme", faulty + ACME.replace(old, new))
    install("echo", ECHO)
    rows = listing()
    assert (rows["acme"][2], rows["echo"][2]) == (state, "up")
    assert cause in rows["acme"][3]


def test_settings_for_a_failed_plugins_source_do_not_stop_the_rest(install, tmp_path):
    install("vendor", "import no_such_module")
    config = tmp_path / "gpucollect.toml"
    config.write_text("[xpu]\nport = 1\n")
    flags = ("--demo", "--source=xpu", "--xpu.path", "/x", "--no-xpu.fast", "--config", config)
    assert collect(*flags).by("source", "source_up") == {"demo": 1}
    assert "--ascend.url" in run("collect", "--ascnd.url=x", status=2).stderr


def test_a_package_without_metadata_still_loads(install, tmp_path):
    install("acme", ACME)
    (tmp_path / "plugin_acme-1.2.dist-info/METADATA").unlink()
    assert listing()["acme"][1:] == ["source acme", "up"]


def test_a_broken_plugin_is_one_warning_and_fails_only_strict(install):
    install("bad", "1 / 0")
    result = run("collect", "--demo", "--node-name", "n1")
    assert len(result.stderr.splitlines()) == 1
    assert "plugin bad (a-bad 1.2) failed: ZeroDivisionError" in result.stderr
    run("collect", "--demo", "--strict", status=1)


def test_a_disabled_plugin_is_not_imported_and_its_flags_are_let_through(install, tmp_path):
    install("bad", f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    rows = listing("--disable=bad", "--disable", "kubernetes", "--bad.x=1", "--in-cluster")
    assert rows["bad"][2] == rows["kubernetes"][2] == "disabled"
    assert not (tmp_path / "imported").exists()


def test_a_flag_beats_a_variable_which_beats_the_config_file(install, tmp_path, monkeypatch):
    install("echo", ECHO)
    config = tmp_path / "gpucollect.toml"
    config.write_text('[echo]\nlong-word = "config"\ntags = [1]\n')

    def model(*arguments):
        return collect("--source", "echo", *arguments).labels("device_info")["model"]

    assert model() == "default True []"
    assert model("--config", config) == "config True [1]"
    monkeypatch.setenv("GPUCOLLECT_ECHO_LONG_WORD", "variable")
    monkeypatch.setenv("GPUCOLLECT_ECHO_TAGS", "2, 3")
    monkeypatch.setenv("GPUCOLLECT_ECHO_LOUD", "no")
    assert model("--config", config) == "variable False [2, 3]"
    flags = ("--echo.long-word", "flag", "--echo.loud", "--echo.tags=4", "--echo.tags=5")
    assert model("--config", config, *flags) == "flag True [4, 5]"
    monkeypatch.delenv("GPUCOLLECT_ECHO_LOUD")
    assert model("--no-echo.loud") == "variable False [2, 3]"


def test_a_plugins_schema_is_chosen_by_name_and_its_faults_cost_only_itself(install):
    install("acme", ACME)
    install("schemas", SCHEMA)
    result = run("collect", "--source=acme", "--schema=mib")
    assert result.stdout.splitlines()[2:] == ['used_mib{card="acme-0"} 1024.0']
    result = run("collect", "--source=acme", "--schema=broken", "--schema=native")
    assert Series(result.stdout).value("device_up") == 1
    assert "schema broken: ZeroDivisionError" in result.stderr
    clash = run("collect", "--schema=mib", "--schema=twin", status=2)
    assert "'used_mib' is already taken" in clash.stderr


def test_a_vendors_own_plugin_keeps_a_name_that_a_shipped_mapping_has(install):
    install("vendor", ECHO.replace('name="echo"', 'name="amd"'))
    series = collect("--source=amd", "--amd.long-word=mine", "--strict")
    assert series.labels("device_info")["model"].startswith("mine")


def test_a_failed_plugin_does_not_swallow_the_flags_of_a_source_of_its_name(install, npu):
    install("ascend", "1 / 0")
    assert collect("--source=ascend", "--ascend.url", npu.url).value("source_up") == 0


def test_settings_for_a_disabled_plugins_source_are_ignored_with_a_warning():
    result = run("collect", "--demo", "--disable=exporters", "--dcgm.url=x")
    assert "settings for 'dcgm' are ignored" in result.stderr
    assert collect("--demo", "--exporters.estimate=dcgm").value("source_up") == 1


def test_a_schema_cannot_repeat_a_sources_own_metric(install):
    metric = "gpucollect.Metric(help='', name='gpucollect_acme_x')"
    sample = "samples=[gpucollect.Sample(name='gpucollect_acme_x', value=3)], model="
    install("acme", acme_with(f"metrics=[{metric}]").replace("model=", sample))
    install("schemas", SCHEMA.replace("used_mib", "gpucollect_acme_x"))
    assert collect("--source=acme", "--schema=mib", "--schema=native").value("acme_x") == 3


def test_a_package_that_declares_its_sources_leaves_nothing_to_guess(install, tmp_path):
    install("vendor", "import no_such_module")
    with (tmp_path / "plugin_vendor-1.2.dist-info/entry_points.txt").open("a") as file:
        file.write("[gpucollect.sources]\ndcgm2 = plugin_vendor\n")
    result = run("collect", "--demo", "--source=dcgm2", "--dcgm2.url=x")
    assert "settings for 'dcgm2' are ignored" in result.stderr
    assert "--xpu.path" in run("collect", "--demo", "--xpu.path=x", status=2).stderr


def test_help_shows_the_common_options_and_a_sources_own_on_request(install):
    install("echo", ECHO)
    usual = run("serve", "--help").stdout
    assert len(usual.splitlines()) <= 60
    assert ("--in-cluster" in usual, "echo" in usual, "--echo." in usual) == (True, True, False)
    for request in (["--help", "echo"], ["--source=echo", "-h"], ["--source", "echo", "--help"]):
        own = run("serve", *request).stdout
        assert ("--echo.long-word" in own, "--dcgm.url" in own) == (True, False)
    assert {"--echo.tags", "--dcgm.url", "--interval"} <= {
        *run("serve", "-h", "all").stdout.split()
    }
    assert "--interval" not in run("explain", "--help").stdout
