"""Plain values as proto messages, guided by the descriptors.

Documents become encoded messages a column at a time: the same key of a thousand nodes is read in
one pass, by loops that run in C, and a value that repeats is read once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, islice
from operator import add, itemgetter
from typing import Any, TypeVar

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import Raw

from rackfit_common.reading import dialects, unparsed, values
from rackfit_common.reading.faults import BadValueError
from rackfit_common.reading.keys import UNKNOWN_KEYS, Keys, fold
from rackfit_common.reading.values import expected

M = TypeVar("M", bound=Message)
_Reader = Callable[[Any], Any]

_BATCH, _SAMPLE = 4000, 256
_DELIMITED = 2
_NULL = Raw(b"null")
_Column = Sequence[Any]
TIMES: dict[str, type[Timestamp | Duration]] = {
    kind.DESCRIPTOR.full_name: kind for kind in (Timestamp, Duration)
}


def enum_number(value: Any, kind: EnumDescriptor) -> int:
    """From that number or its name, with or without the type's prefix."""
    word = fold(values.text(value).removesuffix(".0"))
    for member in kind.values:
        name = fold(member.name)
        if word in (str(member.number), name, name.removeprefix(fold(kind.name))):
            return int(member.number)
    raise expected(f"one of {', '.join(kind.values_by_name)}", value)


SCALARS: dict[int, _Reader] = {
    FieldDescriptor.CPPTYPE_STRING: values.text,
    FieldDescriptor.CPPTYPE_BOOL: values.boolean,
    FieldDescriptor.CPPTYPE_DOUBLE: values.real,
    FieldDescriptor.CPPTYPE_INT32: partial(values.integer, low=-(2**31), high=2**31 - 1),
    FieldDescriptor.CPPTYPE_INT64: partial(values.integer, low=-(2**63), high=2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT32: partial(values.integer, low=0, high=2**32 - 1),
    FieldDescriptor.CPPTYPE_UINT64: partial(values.integer, low=0, high=2**64 - 1),
}


def to_message(
    kind: type[M],
    document: Any,
    filename: str,
    ignored: set[str] | None = None,
    path: Sequence[str | int] = (),
) -> M:
    """`read_message`, with a fault as an InvalidRequestError at `path` in the file."""
    try:
        return read_message(kind, document, ignored)
    except BadValueError as fault:
        raise fault.under(*path).at(filename) from None


def read_message(kind: type[M], document: Any, ignored: set[str] | None = None) -> M:
    """Read a document from `parse_documents` as a message of this kind.

    Keys may be in any case or spelling that Akash's tools use, and null means absent. A key that
    may be a slip raises BadValueError, as does a bad value. Any other unknown key is left out and
    added to `ignored`, except in rackfit's own messages, which take none.
    """
    encoder = _Encoder(set() if ignored is None else ignored)
    return kind.FromString(encoder.messages(kind.DESCRIPTOR, [document])[0])


class _Encoder:
    """Each method takes a column of values, and gives the encoding of each.

    The path of a fault is right only for a column of one, so `_items` tries a bad batch singly.
    """

    def __init__(self, ignored: set[str]) -> None:
        self._ignored = ignored

    def messages(self, kind: Any, documents: _Column) -> list[bytes]:
        shapes = [tuple(each) if type(each) is dict else None for each in documents]
        if len(set(shapes)) == 1:
            return self._of_one_shape(kind, shapes[0], documents)
        alike = defaultdict(list)
        for shape, document in zip(shapes, documents, strict=True):
            alike[shape].append(document)
        done = {shape: iter(self._of_one_shape(kind, shape, some)) for shape, some in alike.items()}
        return [next(done[shape]) for shape in shapes]

    def _of_one_shape(self, kind: Any, keys: tuple[str, ...] | None, some: _Column) -> list[bytes]:
        if keys is None:
            return self._unwrapped(kind, some)
        name_of, columns = _keys(kind).name_of, dict[str, list[bytes]]()
        for key in keys:
            if name := name_of(key):
                read = partial(self._field, kind.fields_by_name[name])
                try:
                    column = _once_each(read, [*map(itemgetter(key), some)])
                    columns[name] = _agreed(name, columns.get(name), column)
                except BadValueError as fault:
                    raise fault.under(key) from None
        if not all(map(name_of, keys)):
            self._ignored.update(_passed_over(kind, keys))
            if len(self._ignored) > UNKNOWN_KEYS:
                raise BadValueError(f"the file has over {UNKNOWN_KEYS} unknown keys")
        return list(map(b"".join, zip(*columns.values(), strict=True))) or [b""] * len(some)

    def _unwrapped(self, kind: Any, column: _Column) -> list[bytes]:
        if time := TIMES.get(kind.full_name):
            parts: list[Any] = [values.time_parts(each, time) for each in column]
            return [time(**each).SerializeToString() for each in parts]
        if kind.full_name not in dialects.WRAPPERS:
            raise expected(f"a mapping of {', '.join(kind.fields_by_name)}", column[0])
        return self._singles(kind.fields_by_name[dialects.WRAPPERS[kind.full_name]], column)

    def _field(self, field: Any, column: _Column) -> list[bytes]:
        if None in column:
            done = iter(self._field(field, [each for each in column if each is not None]))
            return [b"" if each is None else next(done) for each in column]
        if not field.is_repeated:
            return self._singles(field, column)
        lists = [_as_list(field, each) for each in column]
        done = iter(self._items(field, [*chain.from_iterable(lists)], column))
        return [b"".join(islice(done, len(each))) for each in lists]

    def _items(self, field: Any, items: _Column, column: _Column) -> list[bytes]:
        """`items` are those of all the lists in `column`."""
        done, read = list[bytes](), partial(self._singles, field)
        for start in range(0, len(items), _BATCH):
            batch = items[start : start + _BATCH]
            try:
                done += _once_each(read, batch)
            except BadValueError:
                for index, item in enumerate(batch if len(column) == 1 else (), start):
                    try:
                        _once_each(read, [item])
                    except BadValueError as fault:
                        raise _in_its_place(fault, field, column[0], index) from None
                raise
        return done

    def _singles(self, field: Any, column: _Column) -> list[bytes]:
        if field.message_type:
            return _framed(field, self.messages(field.message_type, column))
        if list in map(type, column):
            column = list(map(unparsed.whole, column))
        scalars = list(map(_reader(field), column))
        if field.type == field.TYPE_STRING and all(scalars):
            return _framed(field, [*map(str.encode, scalars)])
        kind, name = GetMessageClass(field.containing_type), field.name
        wrapped = [[each] for each in scalars] if field.is_repeated else scalars
        return [kind(**{name: each}).SerializeToString() for each in wrapped]


def _once_each(read: Callable[[_Column], list[bytes]], column: _Column) -> list[bytes]:
    """Values are the same if they are one object, or have one text."""
    as_text = type(column[0]) is Raw
    # Where the first few hundred all differ, looking for repeats costs more than it saves.
    if len(set(_identities(column[:_SAMPLE]))) == _SAMPLE:
        return read(unparsed.opened(column) if as_text else column)
    keys = _identities(column)
    distinct = dict(zip(keys, column, strict=True))
    done = read(unparsed.opened([*distinct]) if as_text else [*distinct.values()])
    return list(map(dict(zip(distinct, done, strict=True)).__getitem__, keys))


def _identities(column: _Column) -> Sequence[Any]:
    if type(column[0]) is Raw:
        # Several times quicker than `bytes` of each. JSON never holds a NUL.
        return b"\0".join(column).split(b"\0")
    return list(map(id, column))


def _as_list(field: Any, value: Any) -> list[Any]:
    if not field.message_type:
        return values.items(unparsed.whole(value)) if type(value) is list else [value]
    if not field.message_type.GetOptions().map_entry:
        return values.items(value)
    if type(value) is not dict:
        raise expected("a mapping", value)
    return [{"key": k, "value": v} for k, v in value.items() if v is not None and v != _NULL]


def _in_its_place(fault: BadValueError, field: Any, holder: Any, index: int) -> BadValueError:
    if field.message_type and type(holder) is dict:
        fault.path = fault.path.removeprefix(".value").removeprefix(".key")
        return fault.under(_as_list(field, holder)[index]["key"])
    return fault.under(index) if type(holder) is list else fault


def _agreed(name: str, earlier: list[bytes] | None, column: list[bytes]) -> list[bytes]:
    """Of two keys that are spellings of one field."""
    if earlier is None:
        return column
    if any(one and other and one != other for one, other in zip(earlier, column, strict=True)):
        raise BadValueError(f"another key gives {name} another value")
    return list(map(max, earlier, column))


def _framed(field: Any, bodies: list[bytes]) -> list[bytes]:
    sizes, tag = list(map(len, bodies)), _varint(field.number << 3 | _DELIMITED)
    heads = {size: tag + _varint(size) for size in set(sizes)}
    return list(map(add, map(heads.__getitem__, sizes), bodies))


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


@cache
def _reader(field: Any) -> _Reader:
    if field.full_name in dialects.READERS:
        return dialects.READERS[field.full_name]
    if field.enum_type:
        return partial(enum_number, kind=field.enum_type)
    return SCALARS[field.cpp_type]


@cache
def _keys(kind: Any) -> Keys:
    return Keys(
        kind.fields_by_name,
        dialects.OTHER_NAMES.get(kind.full_name),
        essential=dialects.ESSENTIAL.get(kind.full_name, ()),
        closed=kind.full_name.startswith("rackfit."),
    )


@lru_cache(maxsize=256)
def _passed_over(kind: Any, keys: tuple[str, ...]) -> list[str]:
    return [f"{kind.name}.{ascii(key[:80])[1:-1]}" for key in _keys(kind).passed_over(keys)]
