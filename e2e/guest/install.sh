#!/bin/bash
# Builds the Dockerfile unchanged, and installs the package as docs/on-a-host.md says.
set -euo pipefail
images=$1 wheels=$2 source=$3
mkdir /src /wheels
tar -C /src -xf "$source"
cp "$wheels"/*.whl /wheels
cd /src

(
  python3 -m venv /opt/gpucollect
  /opt/gpucollect/bin/pip install --quiet --no-index --find-links /wheels .
  ln -s /opt/gpucollect/bin/gpucollect /usr/local/bin/
) &

path='ENV PATH=/usr/local/bin:/usr/bin:/bin'
podman import --change "$path" --change 'ENV LANG=C.UTF-8' "$images/python.tar" docker.io/library/python:3.11-slim
podman import --change "$path" --change 'CMD ["sleep"]' "$images/sleep.tar" localhost/sleep:1
podman build --network=none --pull=never --volume /wheels:/wheels:ro --tag localhost/gpucollect:e2e .
systemctl start containerd
podman save --multi-image-archive localhost/sleep:1 localhost/gpucollect:e2e | ctr --namespace k8s.io images import -
systemctl stop containerd
wait $!
