"""The systemd units, and Podman's and Docker's containers."""

import re

from harness.guest import until
from harness.host import IMAGE, SLEEP
from support import MIB
from support.workloads import by_card, use


def start(host, command, use):
    """The short ID of the new container."""
    return host.run(f"{command} --detach --network=none --env USE={use} {SLEEP}")[:12]


def start_as(host, user, use):
    """A process in no container. It ends with Docker, which the fixture `engines` stops."""
    flags = f"--collect --uid {user} -p PartOf=docker.service --setenv USE={use}"
    host.run(f"systemd-run {flags} sleep 9999")


def complaints(host, unit):
    """What systemd logged about the unit, from warnings up."""
    return host.run(f"journalctl --quiet --priority=warning --unit={unit}")


def test_the_service_names_each_kind_of_container(host, service, engines):
    host.run("podman pod create --name group --infra=false --share=none")
    plain = start(host, "podman run", "100:1:0")
    cgroupfs = start(host, "podman --cgroup-manager=cgroupfs run", "200:2:0")
    in_pod = start(host, "podman run --pod group", "300:3:0")
    docker = start(host, "docker run", "400:4:1")
    quadlet = f"podman run --name quadlet --network=none --cgroups=split -e USE=500:5:1 {SLEEP}"
    host.run(f"systemd-run --collect --unit quadlet -p Delegate=yes {quadlet}")
    start_as(host, "root", "600:6:1")
    host.use_cards(6)
    split = host.run("podman inspect --format '{{.Id}}' quadlet")[:12]

    def check():
        series = host.scrape()
        assert use(series) == {
            (plain, 0): (100, 1),
            (cgroupfs, 0): (200, 2),
            (in_pod, 0): (300, 3),
            (docker, 1): (400, 4),
            (split, 1): (500, 5),
        }
        assert by_card(series, "device_memory_used_bytes", MIB)[:3] == [600, 1500, 0]
        assert by_card(series, "device_memory_unattributed_bytes", MIB)[:3] == [0, 600, 0]
        assert series.labels("exporter_info")["node"] == "node1"

    until(check)
    host.record(
        "containers", plain=plain, cgroupfs=cgroupfs, in_pod=in_pod, docker=docker, split=split
    )


def test_top_names_containers_and_users(host, engines):
    podman = start(host, "podman run --name notebook", "1024:10:0")
    start(host, "podman run --rm --name scratch", "2048:20:0")
    docker = start(host, "docker run --name trainer", "3072:30:1")
    start_as(host, "alice", "4096:40:2")
    pids = {process["mib"]: process["pid"] for process in host.use_cards(4)}

    def check():
        screen = host.run("gpucollect top --once --timeout 60")
        lines = [" ".join(line.split()) for line in screen.splitlines()]
        for name, user, gib in (
            ("container notebook", "root", 1),
            ("container scratch", "root", 2),
            ("container trainer", "root", 3),
            ("user alice", "alice", 4),
        ):
            found = [n for n, line in enumerate(lines) if line.startswith(f"{name} measured")]
            assert len(found) == 1, screen
            process = rf"pid {pids[gib * 1024]} {user} sleep( 9999)? {gib} {gib}0%"
            assert re.fullmatch(process, lines[found[0] + 1]), screen

    until(check)
    # The engines' files are root's, so for anyone else the IDs stand.
    consumers = [row["consumers"] for row in host.rows("top", "bob")]
    assert f"container {podman}" in consumers[0]
    assert consumers[1:3] == [f"container {docker}", "user alice"]


def test_the_service_makes_tenants_of_users_when_asked(host, service_with, engines):
    service_with("--host-users")
    start_as(host, "alice", "100:1:0")
    start_as(host, "alice", "200:2:0")
    start_as(host, "bob", "400:4:0")
    docker = start(host, "docker run --name trainer --user 1000", "800:8:0")
    host.use_cards(4)

    def check():
        series = host.scrape()
        assert use(series) == {("alice", 0): (300, 3), ("bob", 0): (400, 4), (docker, 0): (800, 8)}
        assert by_card(series, "device_memory_unattributed_bytes")[0] == 0
        return series

    # The service's user may not read Docker's files.
    assert not until(check).labels("container_info", container=docker).get("container_name")


def test_the_service_is_unprivileged_and_restarts_cleanly(host, service):
    until(host.scrape)  # For a moment after a start, the process is still systemd's own.
    status = host.run("cat /proc/$(systemctl show --value -p MainPID gpucollect)/status")
    fields = {name: values for name, *values in map(str.split, status.splitlines())}
    assert "0" not in fields["Uid:"]
    assert fields["CapEff:"] == ["0" * 16]
    host.run("systemctl restart gpucollect")
    until(host.scrape)
    assert complaints(host, "gpucollect") == ""


def test_the_timer_feeds_node_exporter(host, engines):
    job = start(host, "podman run --name notebook", "700:7:2")
    docker = start(host, "docker run --name trainer", "900:9:2")
    host.use_cards(2)
    host.run("cp /repo/deploy/systemd/gpucollect-textfile.* /etc/systemd/system/")
    # Under emulation, Python alone can take longer to start than the unit allows.
    patience = "[Service]\nTimeoutStartSec=300\n"
    host.run("systemctl edit --runtime --stdin gpucollect-textfile.service", patience)
    host.run("systemctl start prometheus-node-exporter gpucollect-textfile.timer")

    names = {job: "notebook", docker: "trainer"}

    def check(expected):
        series = host.scrape("127.0.0.1:9100")
        assert use(series) == expected
        assert series.value("source_up", source="nvidia") == 1
        found = (one.labels for one in series.find("container_info"))
        assert {one["container"]: one.get("container_name") for one in found} == {
            container: names[container] for container, _ in expected
        }

    try:
        until(lambda: check({(job, 2): (700, 7), (docker, 2): (900, 9)}))
        host.run(f"podman stop {job}")
        host.use_cards(1)
        until(lambda: check({(docker, 2): (900, 9)}))
        log = host.run("journalctl --unit=gpucollect-textfile.service")
    finally:
        host.run("systemctl stop prometheus-node-exporter gpucollect-textfile.timer")
    assert "Finished gpucollect-textfile.service" in log
    assert "unset environment variable" not in log


def test_the_image_sees_its_neighbours_and_stops_when_asked(host, engines):
    neighbour = start(host, "podman run", "800:8:3")
    host.use_cards(1)
    mounts = ("/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1", "/run/nvml")
    flags = " ".join(f"--volume {path}:{path}:ro" for path in mounts)
    flags += " --name agent --pid=host --network=host --read-only"
    host.run(f"podman run --detach {flags} {IMAGE} serve --web.listen-address=127.0.0.1:19401")

    def check():
        assert use(host.scrape("127.0.0.1:19401")) == {(neighbour, 3): (800, 8)}

    until(check)
    host.run("podman stop --time 60 agent")
    assert host.run("podman inspect --format '{{.State.ExitCode}}' agent") == "0\n"
