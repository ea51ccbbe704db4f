"""`gpucollect new-plugin`. What it writes is installed and run in test_install.py."""

import pytest

from support.cli import run


def test_new_plugin_never_overwrites(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    result = run("new-plugin", "acme", "--directory", tmp_path, status=1)
    assert "README.md exists, so nothing was written" in result.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "mine")]


def test_new_plugin_joins_other_files_and_takes_back_a_failed_write(tmp_path):
    (tmp_path / "tests").write_text("a file in the way")
    assert "cannot write" in run("new-plugin", "acme", "--directory", tmp_path, status=1).stderr
    assert not (tmp_path / "pyproject.toml").exists()
    (tmp_path / "tests").rename(tmp_path / "LICENSE")
    run("new-plugin", "gpucollect-acme", "--directory", tmp_path)
    assert 'acme = "gpucollect_acme"' in (tmp_path / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "name", ["../up", "a b", "9x", "", "x-", "é", "nvidia", "exporters", "web"]
)
def test_new_plugin_refuses_a_name_that_cannot_work(name, tmp_path):
    result = run("new-plugin", name, "--directory", tmp_path / "new", status=2)
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "new").exists()
