"""Deliver one request, by OTLP's rules on what is tried again and when."""

import gzip
import random
import time
from email.utils import mktime_tz, parsedate_tz

from gpucollect.upstream import Reply, UpstreamError
from gpucollect_otlp import _messages, _variables
from gpucollect_otlp._settings import Settings

_RETRIED = (429, 502, 503, 504)
_FIRST_WAIT_SECONDS = 1.0
# A mistaken Retry-After must not silence a node for days.
_LONGEST_PAUSE_SECONDS = 900.0


class Client:
    def __init__(self, settings: Settings) -> None:
        self._is_gzip = _variables.wants_gzip()
        headers = {"Content-Type": _messages.CONTENT_TYPE}
        headers |= {"Content-Encoding": "gzip"} if self._is_gzip else {}
        self.receiver = _variables.receiver(settings, headers)
        self._seconds = _variables.request_seconds()
        self._paused_until = 0.0

    @property
    def is_paused(self) -> bool:
        """The receiver has asked to be left alone."""
        return time.monotonic() < self._paused_until

    def deliver(self, request: bytes, deadline: float) -> tuple[int, str]:
        """The receiver's partial success. If it takes nothing, that is an `UpstreamError`."""
        body = gzip.compress(request, compresslevel=1) if self._is_gzip else request
        deadline = min(deadline, time.monotonic() + self._seconds)
        backoff = _FIRST_WAIT_SECONDS
        while True:
            wait = backoff * random.uniform(0.8, 1.2)
            try:
                reply = self.receiver.post(body, deadline - time.monotonic())
            except UpstreamError as error:
                failure = str(error)
            else:
                if 200 <= reply.status < 300:
                    return self._accepted(reply)
                text = ": ".join(filter(None, (reply.problem, _messages.complaint(reply))))
                failure = self.receiver.failure(text)
                if reply.status not in _RETRIED:
                    raise UpstreamError(failure)
                pause = min(_retry_after(reply), _LONGEST_PAUSE_SECONDS)
                self._paused_until, wait = time.monotonic() + pause, max(wait, pause)
            if time.monotonic() + wait >= deadline:
                raise UpstreamError(failure)
            time.sleep(wait)
            backoff *= 2

    def _accepted(self, reply: Reply) -> tuple[int, str]:
        if "text/html" in reply.headers.get("Content-Type", "").lower() and reply.body:
            raise UpstreamError(self.receiver.failure("it answers with a web page, not with OTLP"))
        return _messages.partial_success(reply)


def _retry_after(reply: Reply) -> float:
    text = reply.headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return float(text)
    try:
        date = parsedate_tz(text)
        return mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return 0
