#!/bin/bash
# A bootable disk, from the root's archive and the programs that follow it.
set -euo pipefail
mkdir root
tar -C root -xf "$1"
cp "${@:2}" root/usr/local/bin/
cd root
echo node1 > etc/hostname
printf '127.0.0.1 localhost\n10.0.0.2 node1\n' > etc/hosts
: > etc/resolv.conf
mkdir repo
cat > etc/fstab <<FSTAB
/dev/vda / ext4 defaults,nobarrier 0 0
repo /repo 9p trans=virtio,version=9p2000.L,msize=512000,ro 0 0
FSTAB
# Each test starts what it needs.
rm -f etc/systemd/system/*.wants/{containerd,docker,slurm,munge,prometheus,podman,netavark,nftables}*
rm -f etc/systemd/system/timers.target.wants/*
cd ..
cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root disk.img 12G
rm -r root
