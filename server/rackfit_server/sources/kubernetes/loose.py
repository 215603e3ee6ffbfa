"""Reading an object from a file as people save or type it, which the API server never checked."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect

from rackfit._errors import InvalidRequestError
from rackfit_server.formats.keys import fold

T = TypeVar("T")

_RESOURCE_LISTS = {"capacity", "allocatable", "requests", "limits", "overhead"}
_RESOURCES = (
    *("cpu", "memory", "ephemeral-storage", "pods", "storage"),
    *("nvidia.com/gpu", "amd.com/gpu"),
)


def read_loosely(value: object, kind: type[T]) -> T:
    """Convert plain data to a struct.

    Keys may be in any letter case, nulls are absent, spaces around values are dropped, and numbers
    and booleans stand for strings and the other way round. A key that nearly spells a missing field
    is refused, since it would otherwise read as nothing allocatable or nothing used.
    """
    try:
        return msgspec.convert(_tidy(value, _shape(cast(type, kind))), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(str(error).replace("`$.", "`")) from None


def field(value: object, name: str) -> Any:
    """A field of a mapping, in any letter case, or None."""
    if not isinstance(value, Mapping):
        return None
    return next((item for key, item in value.items() if _plain(key) == name), None)


def near_miss(word: str, names: Iterable[str]) -> str:
    """The name that a word is a slip of the finger away from, or ""."""
    alike = [name for name in names if abs(len(name) - len(word)) <= 1]
    # One wrong letter, or two swapped, changes too much of a short word for difflib.
    slips = [
        name
        for name in alike
        if sorted(name) == sorted(word)
        or (len(name) == len(word) and sum(map(str.__ne__, name, word)) == 1)
    ]
    return next(iter(slips or get_close_matches(word, alike, 1, 0.8)), "")


@cache
def _shape(kind: type) -> inspect.Type:
    return inspect.type_info(kind)


@cache
def _fields(kind: type) -> dict[str, inspect.Field]:
    shape = _shape(kind)
    assert isinstance(shape, inspect.StructType)
    return {_plain(each.name): each for each in shape.fields}


@lru_cache(maxsize=1024)
def _plain(key: object) -> str:
    return str(key).strip().lower().replace("_", "")


@lru_cache(maxsize=1024)
def _meant(key: str, kind: type) -> inspect.Field | None:
    return _fields(kind).get(near_miss(key, _fields(kind)))


def _tidy(value: object, shape: inspect.Type) -> object:
    if isinstance(shape, inspect.UnionType):
        shape = shape.types[0]
    if isinstance(value, str):
        return str(value).strip()
    if isinstance(shape, inspect.StrType) and isinstance(value, int | float):
        return str(value).lower()
    if isinstance(shape, inspect.StructType) and isinstance(value, Mapping):
        return _tidy_struct(value, shape.cls)
    if isinstance(shape, inspect.DictType) and isinstance(value, Mapping):
        return {
            str(key).strip(): "" if item is None else _tidy(item, shape.value_type)
            for key, item in value.items()
        }
    if isinstance(shape, inspect.VarTupleType) and isinstance(value, list):
        return [_tidy(item, shape.item_type) for item in value]
    return value


def _resource_list(amounts: Mapping[object, object]) -> dict[str, object]:
    """Any name can be a resource, so a slip for a usual one would read as none of it."""
    named = {_resource_name(str(key).strip()): item for key, item in amounts.items()}
    if len(named) < len(amounts):
        raise InvalidRequestError("a resource is given twice, in two spellings")
    for name in named:
        if (meant := _resource_meant(name)) and meant not in named:
            raise InvalidRequestError(f"{name[:80]!r} is not a resource; did you mean {meant!r}?")
    return named


@lru_cache(maxsize=1024)
def _resource_name(key: str) -> str:
    return next((name for name in _RESOURCES if fold(name) == fold(key)), key)


@lru_cache(maxsize=1024)
def _resource_meant(name: str) -> str:
    # A device plugin may call its resource anything, such as `nvidia.com/vgpu`.
    usual = (each for each in _RESOURCES if "/" not in each or _jumbled(each, name))
    return near_miss(name[:80].lower(), usual)


def _jumbled(usual: str, name: str) -> bool:
    return sorted(usual) == sorted(name) or name in (usual[:-1], f"{usual}s")


def _tidy_struct(value: Mapping[object, object], kind: type) -> dict[str, object]:
    fields = _fields(kind)
    tidy, near = {}, []
    for key, item in value.items():
        if item is None:
            continue
        if known := fields.get(_plain(key)):
            if known.name in _RESOURCE_LISTS and isinstance(item, Mapping):
                item = _resource_list(item)
            tidy[known.encode_name] = _tidy(item, known.type)
        elif meant := _meant(_plain(key)[:80], kind):
            near.append((key, meant.encode_name))
    for key, name in near:
        if name not in tidy:
            raise InvalidRequestError(f"{key!r} is not a field; did you mean {name!r}?")
    return tidy
