"""A Slurm node's control groups, and a program that answers as its `scontrol` does."""

import shutil

_SCONTROL = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >> calls
fail() { echo "slurm_load_jobs error: $1" >&2; exit 1; }
if [ -e down ]; then fail 'Unable to contact slurm controller'; fi
cat "job-$4" 2>/dev/null || fail 'Invalid job id specified'
"""


def record(job, gres, *, user="alice", account="physics", first="JobName=run", more=""):
    """`gres` is that of node n1, or a mapping from host lists to theirs."""
    nodes = gres if isinstance(gres, dict) else {"n1": gres}
    details = "".join(f"     Nodes={n} CPU_IDs=0 Mem=0 GRES={own}\n" for n, own in nodes.items())
    return (
        f"JobId={job} {first}\n   UserId={user}(1000) GroupId={user}(1000) MCS_label=N/A\n"
        f"   Priority=1 Nice=0 Account={account} QOS=(null)\n"
        "   JobState=RUNNING Reason=None Dependency=(null)\n"
        "   StartTime=2026-11-01T10:00:00 EndTime=Unknown Deadline=N/A\n"
        "   Partition=main AllocNode:Sid=login:7\n   ReqNodeList=(null) ExcNodeList=(null)\n"
        f"   NumNodes=1 NumCPUs=1\n   JOB_GRES=gpu:1\n{details}"
        f"   Command=/home/{user}/run\n{more}\n"
    )


class Slurm:
    def __init__(self, folder, home="system.slice/slurmstepd.scope"):
        self._folder, self._home = folder, home
        (folder / "cgroup" / home).mkdir(parents=True)
        (folder / "scontrol").write_text(_SCONTROL)
        (folder / "scontrol").chmod(0o755)
        (folder / "calls").touch()
        self.flags = [f"--slurm.scontrol={folder}/scontrol", f"--slurm.cgroup-path={folder}/cgroup"]

    def start(self, job, text=None):
        if text is not None:
            (self._folder / f"job-{job}").write_text(text)
        self.folder_of(job).mkdir()

    def end(self, job):
        shutil.rmtree(self.folder_of(job))

    def folder_of(self, job):
        return self._folder / "cgroup" / self._home / (f"job_{job}" if str(job).isdigit() else job)

    def cgroup(self, job):
        return f"0::/{self._home}/{self.folder_of(job).name}/step_batch/user/task_0"

    def set_down(self, is_down):
        (self._folder / "down").touch() if is_down else (self._folder / "down").unlink()

    @property
    def calls(self):
        return (self._folder / "calls").read_text().splitlines()
