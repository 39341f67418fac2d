"""Waiting, at a pace that suits a rate limit which the whole account shares."""

import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from osdsc_cli.console import warn
from osdsc_cli.emr.aws.errors import AwsError, LoginExpired

Answer = TypeVar("Answer")

SLOWEST_POLL_SECONDS = 20
FAILURES_IN_A_ROW = 8


def pause(seconds: float) -> None:
    time.sleep(seconds * random.uniform(0.8, 1.2))


def polled(ask: Callable[[], Answer]) -> Iterator[Answer]:
    """Ask for ever: often at first, then less. A passing outage is sat out."""
    began, failures = time.monotonic(), 0
    while True:
        try:
            answer = ask()
        except AwsError as error:
            failures += 1
            if isinstance(error, LoginExpired) or failures == FAILURES_IN_A_ROW:
                raise
            warn(f"{error}; trying again")
        else:
            failures = 0
            yield answer
        pause(min(1 + (time.monotonic() - began) / 15, SLOWEST_POLL_SECONDS))
