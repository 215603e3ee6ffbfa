"""What clients did and saw, as plain data.

A state maps ("node", name) to a stamp that its writer counts up, and ("reservation", id) to its
holds, a tuple of (node, GPUs).
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    """A call that was sent until it was answered. Only one client ever writes a key."""

    start: float
    end: float
    revision: int
    changes: dict
    """The new value of each key; None removes it. Empty for a refusal."""
    asked: tuple | None = None
    """For a reservation, (replicas, GPUs each)."""
    attempts: int = 1


@dataclass(frozen=True)
class Event:
    """A whole snapshot when `base` is None; else a delta, or a heartbeat with no changes."""

    epoch: str
    revision: int
    base: int | None
    changes: dict


@dataclass
class History:
    gpus: dict
    """Of each node that has some."""
    calls: list = field(default_factory=list)
    watches: list = field(default_factory=list)
    """A list of events for each watcher, across its reconnections."""
    finals: list = field(default_factory=list)
    """A snapshot from each server, once the writes have stopped."""
    faults: list = field(default_factory=list)


def states(events):
    """The (revision, state) that a watcher holds after each event."""
    state = {}
    for event in events:
        merged = event.changes if event.base is None else state | event.changes
        state = {key: value for key, value in merged.items() if value is not None}
        yield event.revision, state
