#!/bin/bash
# The guest's root, from Debian 13. Nothing in it is started on this machine.
set -euo pipefail
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
[ -n "$mirror" ] || { echo "apt knows no Debian mirror: run apt-get update"; exit 1; }
packages=(
  # Debian 13's own kernel has no memory or cpuset controller for cgroup v1.
  linux-image-amd64/bookworm
  systemd-sysv udev dbus kmod procps iproute2 nftables iptables dnsmasq-base curl jq openssl qemu-guest-agent
  containerd runc containernetworking-plugins podman crun netavark docker.io docker-cli
  uidmap libpam-systemd dbus-user-session slurmd slurmctld slurm-client munge
  python3 python3-venv python3-grpcio prometheus-node-exporter
)
mmdebstrap --variant=apt --include="${packages[*]}" --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
  trixie root.tar "deb $mirror trixie main" "deb $mirror bookworm main"
