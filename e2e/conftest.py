"""A booted guest, and what runs on it. A file that sets CGROUP = "v1" gets a guest of that kind."""

import pytest

from harness import disk
from harness import guest as qemu
from harness.cluster import Cluster
from harness.host import Host
from harness.slurm import Slurm


def pytest_addoption(parser):
    parser.addoption("--keep", action="store_true", help="reuse the guest, and leave it running")
    parser.addoption("--record", action="store_true", help="rewrite tests/data/node")


@pytest.fixture(scope="session")
def product(pytestconfig):
    try:
        folder = disk.product()
    except SystemExit as stop:
        pytest.exit(str(stop).strip())
    if not pytestconfig.option.keep:
        qemu.stop()
    yield folder
    if not pytestconfig.option.keep:
        qemu.stop()


@pytest.fixture(scope="module")
def host(product, request):
    """Files share a guest, so each fixture and test takes away what it puts on the cards."""
    host = Host(product, getattr(request.module, "CGROUP", "v2"))
    host.recording = request.config.option.record
    if not host.is_up():
        host.boot()
    host.run(f"/repo/e2e/guest/node.sh {qemu.inside(disk.driver())}")
    host.use_cards(0)
    return host


@pytest.fixture(scope="module")
def service(host):
    """gpucollect.service, with no settings. `host.scrape()` reads it."""
    host.run("cp /repo/deploy/systemd/gpucollect.service /etc/systemd/system/")
    host.run("systemctl enable --now gpucollect")
    qemu.until(host.scrape)
    yield
    host.run("systemctl disable --now gpucollect")


@pytest.fixture
def service_with(host, service):
    """Restarts the service with some flags, which last until the test ends."""

    def restart(flags):
        host.run(f"echo ARGS={flags} > /etc/default/gpucollect; systemctl restart gpucollect")

    yield restart
    restart("")


@pytest.fixture
def cards(host):
    """Has the driver report no process again, after every other fixture has ended its own."""
    yield
    host.use_cards(0)


@pytest.fixture
def engines(host, cards):
    """Podman and Docker, each with the image `SLEEP`."""
    host.run("/repo/e2e/guest/docker.sh")
    yield
    host.run("podman rm --all --force; podman pod rm --all; docker ps -aq | xargs -r docker rm -f")
    host.run("systemctl stop docker.socket docker")


@pytest.fixture(scope="module")
def started_slurm(host):
    yield Slurm(host)
    host.run("systemctl stop slurmd slurmctld munge")


@pytest.fixture
def slurm(started_slurm, cards):
    yield started_slurm
    started_slurm.clear()


@pytest.fixture(scope="module")
def started_cluster(host):
    """Kubernetes, with the chart at its default values."""
    cluster = Cluster(host)
    cluster.install()
    return cluster


@pytest.fixture
def cluster(started_cluster, cards):
    yield started_cluster
    started_cluster.clear()
