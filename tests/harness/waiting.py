"""Waiting on a condition, never on a guess at how long it takes."""

import time

# Generous, because emulated guests share a busy machine. A passing test never waits this long.
PATIENCE = 120
# Seconds that a busy machine may stand still. A lifetime that a test must act within is longer.
STALL = 10
# Seconds that a guest's clock may be off: it is behind by as long as the call that set it took.
CLOCK_SLACK = 3


def until(condition, what, seconds=PATIENCE):
    """Returns the first true result of `condition()`. `what` may be a function, asked on failure."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
