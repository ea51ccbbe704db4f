#!/bin/bash
# What every boot needs: an address, the driver and two users.
set -euo pipefail
[ ! -e /run/node-is-up ] || exit 0
ip link add lan type dummy
ip address add 10.0.0.2/24 dev lan
ip link set lan up
# Nothing is behind this route, but a Service's address needs one before it is rewritten.
ip route add default dev lan
for card in {0..7}; do mknod -m 666 "/dev/nvidia$card" c 195 "$card"; done
cp "$1/libnvidia-ml.so.1" /usr/lib/x86_64-linux-gnu/
mkdir /run/nvml
# A real module named nvidia: a tiny one whose name is as long, renamed and so no longer signed.
LC_ALL=C sed 's/cordic\x00/nvidia\x00/g; s/~Module signature appended~//' "$(modinfo -n cordic)" > /root/nvidia.ko
insmod /root/nvidia.ko
for user in alice bob; do useradd --create-home "$user"; done
touch /run/node-is-up
