"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.5


def eventually(check: Callable[[], T], seconds: float = 60) -> T:
    """Repeats `check` until it passes, and raises its last failure if it never does."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(POLL_SECONDS)
