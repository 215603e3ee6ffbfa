"""GroupSpecs, wherever Akash's tools put them in their JSON."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading.faults import BadValueError
from rackfit_common.reading.keys import Keys, fold
from rackfit_common.reading.messages import read_message
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec

GROUPS = 10_000

_log = logging.getLogger(__name__)

# A screening request, a deployment, a group, a list of deployments, and orders.
_WRAPPERS = (
    "group_spec",
    "group_specs",
    "groups",
    "group",
    "deployments",
    "orders",
    "order",
    "spec",
)
_WRAPPER_DEPTH = 8
_SDL_KEYS = {"version", "services", "profiles", "deployment"}


def is_sdl(documents: Sequence[Any]) -> bool:
    """Whether these are an SDL file's documents, sound or not, rather than GroupSpecs."""
    for document in documents:
        if isinstance(document, dict) and not _wrapper_key(document):
            keys = set(map(fold, document))
            if keys & _SDL_KEYS and not keys & {"resources", "name"}:
                return True
    return False


def read_group_specs(documents: Sequence[Any], filename: str) -> list[GroupSpec]:
    """Every group in a file, in order. Raises InvalidRequestError, also if there is none."""
    ignored: set[str] = set()
    groups: list[GroupSpec] = []
    for number, document in enumerate(documents, 1):
        name = f"{filename}, document {number}" if len(documents) > 1 else filename
        for path, found in _candidates(document, ()):
            try:
                if not isinstance(found, dict):
                    raise BadValueError("expected an SDL or a GroupSpec, in YAML or JSON")
                _refuse_misspelt_wrapper(found)
                if len(groups) == GROUPS:
                    raise BadValueError(f"the file is over the limit of {GROUPS:,} groups")
                groups.append(read_message(GroupSpec, found, ignored))
            except BadValueError as fault:
                raise fault.under(*path).at(name) from None
    if not groups:
        raise InvalidRequestError.at(filename, "the file holds no GroupSpec")
    if ignored:
        _log.warning("%s: unknown keys were ignored: %s", filename, ", ".join(sorted(ignored)))
    return groups


def _wrapper_key(document: dict[str, Any]) -> str | None:
    keys = {fold(key): key for key in document}
    if "resources" in keys:
        return None
    return next((keys[name] for name in map(fold, _WRAPPERS) if name in keys), None)


def _candidates(
    value: Any, path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if value is None:
        return
    if len(path) < _WRAPPER_DEPTH and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _candidates(item, (*path, index))
    elif len(path) < _WRAPPER_DEPTH and isinstance(value, dict) and (key := _wrapper_key(value)):
        yield from _candidates(value[key], (*path, key))
    else:
        yield path, value


def _refuse_misspelt_wrapper(value: dict[str, Any]) -> None:
    if "resources" not in map(fold, value):
        if "services" in map(fold, value):
            raise BadValueError("this is a manifest; give the SDL file or its GroupSpecs")
        Keys(_WRAPPERS).passed_over(list(value)[:10])
