"""Each MIG instance's share of its card's compute."""

import os

import pytest

from support import nvml
from support.cli import collect_json
from support.nvml import mig_card

NVIDIA = ("--source", "nvidia", "--node-name", "n1", "--timeout=60")
PROFILES = {
    "0.profile.0": "16 MIG 1g.18gb",
    "0.profile.2": "60 MIG 3g.71gb",
    "0.profile.3": "64 MIG 4g.71gb",
    "0.profile.4": "132 MIG 7g.141gb",
    "0.profile.7": "16 MIG 1g.18gb+me",
    "0.profile.9": "26 MIG 1g.36gb",
}
CALL = "nvmlDeviceGetGpuInstanceProfileInfoV"


def cut_into(*profiles):
    return mig_card(0, *((n, n + 1, 0, profile, 1024, 1) for n, profile in enumerate(profiles)))


def ratios():
    return [part["compute_ratio"] for part in collect_json(*NVIDIA)["devices"][0]["partitions"]]


@pytest.mark.parametrize(
    ("profiles", "expected"),
    [
        (["1g.18gb", "1g.36gb"], [16 / 132, 26 / 132]),
        (["1g.18gb+me"], [16 / 132]),
        (["3g.71gb", "4g.71gb"], [60 / 132, 64 / 132]),
        (["7g.141gb"], [1]),
        (["1c.3g.71gb"], [60 / 132]),
        (["3g.71gb", "4g.99gb"], [60 / 132, None]),
        (["7g.141gb", "1g.18gb"], [None, None]),
    ],
    ids=["unequal", "alone", "full", "whole", "subdivided", "unlisted", "too-much"],
)
def test_compute_goes_by_the_sms_of_the_profile(driver, profiles, expected):
    driver.set(cut_into(*profiles), PROFILES)
    assert ratios() == pytest.approx(expected)


@pytest.mark.parametrize("code", [3, 4, 13, 999])
def test_without_sm_counts_it_goes_by_slices(driver, code):
    driver.set(cut_into("1g.36gb", "3g.71gb"), PROFILES, {f"error.{CALL}": code})
    assert ratios() == pytest.approx([1 / 7, 3 / 7])


def test_our_subset_of_the_header_gives_the_same(driver, monkeypatch, tmp_path):
    folder = nvml.build(tmp_path, "-UREAL_HEADER")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    driver.set(cut_into("1g.36gb"), PROFILES)
    assert ratios() == pytest.approx([26 / 132])


def test_the_profiles_are_read_once(driver, serve):
    driver.set(cut_into("1g.36gb"), PROFILES)
    exporter = serve(*NVIDIA)
    exporter.scrape()
    asked = driver.calls(CALL, 0)
    assert exporter.scrape().value("partition_compute_ratio") == pytest.approx(26 / 132)
    assert driver.calls(CALL, 0) == asked
