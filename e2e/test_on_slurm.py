"""Slurm's jobs, read by the systemd service."""

import pytest

from harness.guest import until
from support import MIB
from support.workloads import by_card, use

pytestmark = pytest.mark.usefixtures("service")


def test_a_job_is_the_sum_of_its_steps_and_tasks(host, slurm):
    batch = slurm.submit("alice", "--gres=gpu:1", "USE=10000:70 sleep 9999")
    host.use_cards(1)
    steps = "USE=1000:10 srun --overlap -n2 sleep 9999 & USE=300:5 srun --overlap -n1 sleep 9999"
    parallel = slurm.submit("bob", "--gres=gpu:1 -n2", steps)
    stray = slurm.submit("bob", "", "USE=50:1:2 sleep 9999")
    host.use_cards(5)

    def check():
        series = host.scrape()
        assert use(series) == {
            (batch, 0): (10000, 70),
            (parallel, 1): (2300, 25),
            (stray, 2): (50, 1),
        }
        assert by_card(series, "device_memory_unattributed_bytes", MIB) == [0] * 8

    until(check)
    host.record("slurm", batch=batch, parallel=parallel, stray=stray)


def test_a_job_on_two_cards_has_a_figure_on_each_until_it_ends(host, slurm):
    job = slurm.submit("alice", "--gres=gpu:2", "USE=4000:40 sleep 9999")
    host.use_cards(2)

    def check(expected):
        series = host.scrape()
        assert (use(series), series.value("source_up", source="nvidia")) == (expected, 1)

    until(lambda: check({(job, 0): (4000, 40), (job, 1): (4000, 40)}))
    slurm.clear()
    until(lambda: check({}))
