"""The manual's commands and programs, run as they are written."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import reference
from support.cli import run
from support.docs import blocks
from support.programs import ROOT, eventually, free_ports, require, spawn
from support.prometheus import query


def test_the_readmes_walk_through(tmp_path):
    require("prometheus")
    ports = dict(zip(("8082", "19400", "9090"), map(str, free_ports(3)), strict=True))

    def on_free_ports(text):
        return re.sub("|".join(ports), lambda match: ports[match[0]], text)

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    config = tmp_path / "examples/prometheus.yml"
    config.write_text(re.sub(r"interval: \w+", "interval: 1s", on_free_ports(config.read_text())))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    section = on_free_ports((ROOT / "README.md").read_text().partition("## Try a shared chip")[2])
    listen = f"gpucollect serve --web.listen-address 127.0.0.1:{ports['19400']}"
    listen += " --kubernetes.pod-labels team"
    script = blocks(section, "sh")[0].replace("gpucollect serve", listen)
    command, *expected = blocks(section, "console")[0].removeprefix("$ ").splitlines()
    url = f"http://127.0.0.1:{ports['9090']}"

    def printed():
        output = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
        return sorted(re.sub(r"@\[.*", "@[...]", line) for line in output.splitlines())

    script += "until [ -e stop ]; do sleep 0.1; done; kill %1; wait"
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    shell = spawn(["bash", "-c", script], tmp_path / "log", start_new_session=True, **options)
    try:
        eventually(lambda: printed() == expected)
        (queries,) = blocks((ROOT / "docs/metrics.md").read_text(), "promql")
        by_namespace, idle, by_team, failing = queries.split("\n\n")
        assert query(url, by_namespace) == [({"namespace": "nlp"}, 30000 << 20)]
        assert query(url, by_team) == [({}, 30000 << 20)]

        (tmp_path / "stop").touch()
        eventually(lambda: [line.split()[2] for line in printed()] == ["0", "0"])
        assert query(url, idle) == []
        assert len(query(url, failing)) == 3  # The source and both chips.
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


EXAMPLES = (ROOT / "docs/python.md").read_text()
EXAMPLES += (ROOT / "docs/plugins.md").read_text().partition("## Going further")[2]


@pytest.mark.parametrize("program", blocks(EXAMPLES, "python"))
def test_the_python_examples_run(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_example_config_file_is_accepted(tmp_path):
    config = tmp_path / "gpucollect.toml"
    config.write_text(blocks((ROOT / "docs/configuration.md").read_text(), "toml")[0])
    assert "only in a pod" in run("plugins", "--config", config, "--source=kubernetes").stdout


def test_generated_files_are_current():
    stale = [file for file, text in reference.generated().items() if text != file.read_text()]
    assert stale == [], "if the change is meant, run `make reference`"


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[ep]*/*/README.md")]
    links = [
        (page, *match)
        for page in pages
        for match in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 30
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), (page, path)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, (page, path, anchor)


def test_the_transcript_of_explain():
    (transcript,) = blocks((ROOT / "docs/attribution.md").read_text(), "console")
    command, _, expected = transcript.removeprefix("$ gpucollect ").partition("\n")
    output = run(*command.split()).stdout
    # The demo's load moves.
    assert re.sub(r"0\.\d+", "R", output) == re.sub(r"0\.\d+", "R", expected)


@pytest.mark.parametrize("page", ["README.md", "docs/views.md", "docs/account.md"])
def test_the_transcripts_of_the_tables(page):
    def without_loads(text):
        return re.sub(r"\d\.\d\d +(\S+) +\d+ +\d+", r"\1", text)

    transcripts = blocks((ROOT / page).read_text(), "console")
    transcript = "".join(one for one in transcripts if one.startswith("$ gpucollect "))
    commands = [part.partition("\n") for part in transcript.split("$ gpucollect ")[1:]]
    assert commands
    for command, _, expected in commands:
        assert without_loads(run(*command.split()).stdout) == without_loads(expected)
