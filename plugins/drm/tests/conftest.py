import time
from contextlib import ExitStack

import pytest

from gpucollect import testing
from gpucollect_drm import AMDGPU, INTEL_GPU
from support.sysfs import Sysfs


class Host:
    """A node with both sources. Its clock of nanoseconds moves only when it is told to."""

    def __init__(self, folder, stack):
        self.sysfs, self.node = Sysfs(folder / "sys"), testing.Node(folder)
        self.nanoseconds = 10**12
        self._stack, self._collector = stack, None

    def snapshot(self, after=10, **settings):
        self.nanoseconds += int(after * 1e9)
        if self._collector is None:
            own = {"sysfs_path": self.sysfs.root, **settings}
            given = {"amdgpu": own, "intel-gpu": own}
            self._collector = self.node.collector(AMDGPU, INTEL_GPU, settings=given)
            self._stack.enter_context(self._collector)
        snapshot = self._collector.snapshot()
        assert [source.rejected_values for source in snapshot.sources] == [0] * 4
        return snapshot

    def use(self, after=10):
        """Each pod's MiB and utilization."""
        return {
            row.tenant.pod: (row.memory_bytes and row.memory_bytes / 2**20, row.utilization_ratio)
            for row in self.snapshot(after).usage
        }


@pytest.fixture
def host(tmp_path, monkeypatch):
    with ExitStack() as stack:
        made = Host(tmp_path, stack)
        monkeypatch.setattr(time, "monotonic_ns", lambda: made.nanoseconds)
        yield made
