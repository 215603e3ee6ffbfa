"""Devices that are offered to resource claims."""

from typing import NamedTuple

from rackfit_server.model.parts import SLOTS

BY_CLAIM = "resourceClaims"
"""In place of a resource's name, for a card that only a claim can ask for."""


class Described(NamedTuple):
    """The kind of such a device. Only the adapter for manifests reads its JSON."""

    common: str
    own: str = ""
    """What tells it from others of its model, which few selectors read."""
    advertised: frozenset[str] = frozenset()
    """The extended resources that its node has from device plugins."""


def capacity_name(name: str) -> str:
    """A driver may call a capacity anything, and every part has SLOTS."""
    return f"{name} capacity" if name == SLOTS else name
