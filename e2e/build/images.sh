#!/bin/bash
# Stand-ins for the images that a node would pull: python:3.11-slim, and one for sandboxes and workloads.
set -euo pipefail
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
mmdebstrap --variant=essential --include=libstdc++6,netbase --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' trixie base "$mirror"
micromamba create -y -q -p "$PWD/python" --relocate-prefix /usr/local --no-pyc --always-copy -c conda-forge python=3.11 pip
# As in the official image, Python is in /usr/local and has no bytecode.
tar -C python -c --exclude={__pycache__,'*.a','libicu*',test} bin lib | tar -C base/usr/local -x
printf '[global]\nno-index = true\nfind-links = /wheels\n' > base/etc/pip.conf
tar -C base -cf python.tar .

mkdir -p small/bin
cc -static -x c -o small/bin/sleep - <<'C'
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
static void quit(int signal) { _exit(0); }
int main(int count, char **words) { signal(SIGTERM, quit); sleep(count > 1 ? atoi(words[1]) : 99999); }
C
tar -C small -cf sleep.tar .
rm -r base python small
