"""The guest as a Slurm cluster of one node."""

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

    def clear(self):
        def emptied():
            assert not self.host.run("squeue --noheader")

        self.host.run("scancel --partition=main")
        until(emptied)
        self.host.use_cards(0)
