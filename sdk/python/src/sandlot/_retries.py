"""Whether a failed call is tried again, and when."""

import logging
import random
import time

from .errors import APIError, UnreachableError

log = logging.getLogger("sandlot")

# With the waits below, about 45 s: enough for a restart of the server.
MAX_RECONNECTS = 10
# For a 502, 503 or 504 with no Retry-After, and for a server that has never answered.
MAX_QUICK_RETRIES = 3
FIRST_WAIT, LONGEST_WAIT = 0.25, 8.0
# The error event of a stream has no Retry-After.
DEFAULT_RETRY_AFTER = 5.0


class Retries:
    """The failures of one call. `is_safe` says that repeating it does no harm, even if it has taken effect."""

    def __init__(self, max_wait: float, *, is_safe: bool, has_answered: bool) -> None:
        self._max_wait = max_wait
        self._deadline: float | None = None
        self._is_safe = is_safe
        self._max_reconnects = MAX_RECONNECTS if has_answered else MAX_QUICK_RETRIES
        self._failures = 0
        self._has_warned = False

    def wait_after(self, error: APIError | UnreachableError) -> float | None:
        """Seconds until the next try, or None to give up."""
        # From the first failure, since a stream may have been quiet for hours before it.
        self._deadline = self._deadline or time.monotonic() + self._max_wait
        wait = self._wait(error)
        if wait is None or time.monotonic() + wait > self._deadline:
            return None
        # A warning shows with no set-up, so that a program that stands still has said why.
        is_news = wait >= 2 and not self._has_warned
        self._has_warned |= is_news
        log.log(logging.WARNING if is_news else logging.INFO, "Sandlot is waiting to try again: %s", error)
        # Spread out, or all who were refused together come back together.
        return wait * random.uniform(1, 1.2)

    def _wait(self, error: APIError | UnreachableError) -> float | None:
        if isinstance(error, UnreachableError):
            return self._back_off(self._max_reconnects) if self._is_safe or not error.was_sent else None
        if error.status == 429 and error.code != "quota_exceeded":
            return error.retry_after or DEFAULT_RETRY_AFTER
        if error.status in (502, 503, 504) and self._is_safe:
            return error.retry_after or self._back_off(MAX_QUICK_RETRIES)
        return None

    def _back_off(self, most: int) -> float | None:
        self._failures += 1
        return min(FIRST_WAIT * 2.0 ** (self._failures - 1), LONGEST_WAIT) if self._failures <= most else None
