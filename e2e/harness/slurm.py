"""The guest as a Slurm cluster of one node."""

import re
import shlex

from harness.guest import until


class Slurm:
    def __init__(self, host):
        self.host = host
        host.run("/repo/e2e/guest/slurm.sh")

    def submit(self, user, options, script):
        """The job's number, as text."""
        sbatch = f"sbatch --parsable --output=/dev/null --chdir=/ {options}"
        return self.host.run(f"runuser -u {user} -- {sbatch} --wrap {shlex.quote(script)}").strip()

    def start(self, user, options, script="sleep 9999"):
        """As `submit`, but it waits for the job, so that jobs take the cards in order."""
        job = self.submit(user, options, script)

        def running():
            assert set(self.host.run(f"squeue -h -j {job} -o %T").split()) == {"RUNNING"}

        until(running)
        return job

    def numbers(self):
        """The number of each running job, by the name that `squeue` gives it."""
        lines = self.host.run("squeue --noheader --states=running --format='%i %A'").splitlines()
        return dict(map(str.split, lines))

    def questions(self):
        """How often the controller has been asked about a single job."""
        found = re.search(r"REQUEST_JOB_INFO_SINGLE .*?count:(\d+)", self.host.run("sdiag"))
        return int(found[1]) if found else 0

    def record(self, name, **chosen):
        """As `Host.record`, with each job's control group and what a user is told about it."""
        if not self.host.recording:
            return
        paths = self.host.run("find /sys/fs/cgroup -type d -name 'job_*' -printf '%P\\n'").split()
        folders = {path.rpartition("_")[2]: path for path in sorted(paths)}
        ask = "runuser -u nobody -- scontrol -d show job"
        jobs = {
            job: {"folder": folders[job], "scontrol": self.host.run(f"{ask} {job}")}
            for job in self.numbers().values()
        }
        self.host.save(name, {"chosen": chosen, "processes": self.host.processes, "jobs": jobs})

    def clear(self):
        def emptied():
            assert not self.host.run("squeue --noheader")

        self.host.run("systemctl start slurmctld; scancel --partition=main")
        until(emptied)
