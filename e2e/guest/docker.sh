#!/bin/bash
# Docker, with no network of its own, and the image that Podman has.
set -euo pipefail
mkdir -p /etc/docker
echo '{"iptables": false, "ip6tables": false, "bridge": "none"}' > /etc/docker/daemon.json
systemctl start docker
podman save localhost/sleep:1 | docker load
