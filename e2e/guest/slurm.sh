#!/bin/bash
# One Slurm node, whose eight cards can be had whole or in four shards each.
set -euo pipefail
cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node1(10.0.0.2)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
MpiDefault=none
GresTypes=gpu,shard
NodeName=node1 NodeAddr=10.0.0.2 CPUs=32 RealMemory=3000 Gres=gpu:8,shard:32
PartitionName=main Nodes=node1 Default=YES State=UP
CONF
printf 'AutoDetect=off\nName=gpu File=/dev/nvidia[0-7]\nName=shard Count=32\n' > /etc/slurm/gres.conf
echo ConstrainDevices=yes > /etc/slurm/cgroup.conf
systemctl start munge slurmctld slurmd
until [ "$(sinfo --noheader --format=%t)" = idle ]; do sleep 2; done
