"""Ask a running exporter for its snapshot, which has what only a long watch can know."""

import re
import time

from gpucollect._io import limits
from gpucollect._model.snapshot import Snapshot
from gpucollect._upstream.access import Access
from gpucollect._upstream.endpoint import Endpoint
from gpucollect._upstream.records import UpstreamError

_METRICS_PATH = re.compile(r"(?<!/)/metrics/?(?=\?|\s*$)")


def snapshot_at(url: str, access: Access, timeout: float) -> Snapshot:
    """`url` is as for --exporter. A failure is an `UpstreamError`."""
    largest = limits.upstream_body_bytes(cluster=True)
    endpoint = Endpoint(_METRICS_PATH.sub("", url), "/api/v1/snapshot", access, largest=largest)
    try:
        reply = endpoint.get(time.monotonic() + timeout)
        if reply.status != 200:
            hint = "; is it a gpucollect exporter?" if reply.status == 404 else ""
            raise UpstreamError(endpoint.failure(reply.problem + hint))
        return Snapshot.from_json(reply.body)
    except ValueError as error:
        raise UpstreamError(endpoint.failure(str(error))) from None
    finally:
        endpoint.close()
