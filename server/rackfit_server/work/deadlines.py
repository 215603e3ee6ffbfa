"""Sharing the time until a `time.monotonic` deadline between searches."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def share_of(stop: float, searches: float) -> float:
    """When the next of several searches must end, to leave the others as much time."""
    now = time.monotonic()
    return now + (stop - now) / searches


def in_shares(items: Sequence[T], stop: float) -> Iterator[tuple[T, float]]:
    """Each with the end of its share of what the earlier ones left."""
    return ((item, share_of(stop, len(items) - index)) for index, item in enumerate(items))
