"""Reading a config file into settings, guided by their types."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import Message
from msgspec import inspect

from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading import values
from rackfit_common.reading.documents import parse_documents
from rackfit_common.reading.faults import BadValueError
from rackfit_common.reading.keys import Keys, fold
from rackfit_common.reading.messages import read_message
from rackfit_common.reading.text_files import display_name, read_text
from rackfit_common.reading.values import expected

CONFIG_BYTES = 32 * 2**20

S = TypeVar("S", bound=msgspec.Struct)


def read_config(kind: type[S], path: Path) -> S:
    """Keys may be in any case, with `-` or `_`. Relative paths start at the file's folder."""
    name = display_name(path)
    documents = parse_documents(read_text(path, CONFIG_BYTES), name)
    if len(documents) != 1:
        cause = f"holds {len(documents)} documents; a config is one"
        raise InvalidRequestError.at(name, cause if documents else "holds no settings")
    try:
        settings: S = _read(inspect.type_info(kind), documents[0], path.parent)
    except BadValueError as fault:
        raise fault.at(name) from None
    return settings


def _read(kind: inspect.Type, value: Any, folder: Path) -> Any:
    match _required(kind):
        case inspect.StructType() as struct:
            return _struct(struct, value, folder)
        case inspect.DictType(value_type=inner):
            if not isinstance(value, dict):
                raise expected("a mapping", value)
            done = {key.strip(): _part(key, inner, item, folder) for key, item in value.items()}
            if len(done) < len(value):
                raise BadValueError("two keys differ only in the spaces around them")
            return done
        case inspect.VarTupleType(item_type=inner):
            items = value if isinstance(value, list) else [] if value is None else [value]
            return tuple(_part(index, inner, item, folder) for index, item in enumerate(items))
        case inspect.LiteralType(values=choices):
            if (word := values.text(value).lower()) not in choices:
                raise expected(f"one of {', '.join(map(repr, choices))}", value)
            return word
        case inspect.CustomType(cls=message) if issubclass(message, Message):
            return read_message(message, {} if value is None else value)
        case inspect.CustomType():
            if value is None or not (written := values.text(value)) or "\0" in written:
                raise expected("a path", value)
            return folder / os.path.expanduser(written)  # noqa: PTH111
        case inspect.BoolType():
            return values.boolean(value)
        case inspect.IntType():
            return values.integer(value, 0, 2**31 - 1)
        case inspect.FloatType():
            # Every such setting is in seconds.
            return values.real(values.text(value).removesuffix("s"))
    return values.text(value)


def _part(step: str | int, kind: inspect.Type, value: Any, folder: Path) -> Any:
    try:
        return _read(kind, value, folder)
    except BadValueError as fault:
        raise fault.under(step) from None


def _struct(kind: inspect.StructType, value: Any, folder: Path) -> Any:
    fields = {field.name: field for field in kind.fields}
    needed = [field.name for field in kind.fields if field.required]
    # `kubernetes:` and `kubernetes: true` ask for the defaults; `follow: X` gives the address.
    if value is None or value is True:
        value = {}
    elif len(needed) == 1 and isinstance(value, str):
        value = {needed[0]: value}
    elif not isinstance(value, dict):
        raise expected(f"a mapping of {', '.join(fields)}", value)
    keys, given = Keys(fields, closed=True), {}
    for key in value:
        if not keys.name_of(key):
            _refuse_misplaced(key, kind)
    for name, key in keys.as_written(value).items():
        field, item = fields[name], value[key]
        # A blank path or list must not quietly turn off TLS, tokens or a caller's limits.
        read_if_blank = inspect.StructType | inspect.CustomType | inspect.VarTupleType
        if item is not None or isinstance(_required(field.type), read_if_blank):
            given[name] = _part(key, field.type, item, folder)
    if missing := [name for name in needed if name not in given]:
        raise BadValueError(f"{missing[0]} is missing")
    try:
        return kind.cls(**given)
    except ValueError as error:
        raise BadValueError(str(error)) from None


def _refuse_misplaced(key: str, kind: inspect.StructType) -> None:
    """A key that is written like its flag, outside its section."""
    for section in kind.fields:
        if isinstance(inner := _required(section.type), inspect.StructType):
            for field in inner.fields:
                if fold(key) in (fold(field.name), fold(section.name + field.name)):
                    raise BadValueError(f"{key!r} belongs under {section.name}, as {field.name}")


def _required(kind: inspect.Type) -> inspect.Type:
    """The type of a value that is present. Of several, text can hold any."""
    if not isinstance(kind, inspect.UnionType):
        return kind
    choices = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
    return choices[0] if len(choices) == 1 else inspect.StrType()
