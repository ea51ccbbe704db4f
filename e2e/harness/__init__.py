"""Builds, boots and drives the guest. Everything in ../guest runs inside it."""

import pytest

pytest.register_assert_rewrite("harness.guest", "harness.cluster", "harness.host", "harness.slurm")
