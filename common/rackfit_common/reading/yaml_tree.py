"""YAML as plain dicts, lists and text, with the place of every key and value.

Scalars keep their source text, because the right type for `010`, `no` or `1.50` depends on the
field. An unquoted null is None, other unquoted scalars are `str`, and the rest are `Quoted`.
An alias gives the very object that its anchor names, so treat the tree as read-only.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple

import yaml
from yaml import (
    AliasEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
    StreamEndEvent,
)
from yaml._yaml import CParser

from rackfit_common.errors import InvalidRequestError, Violation
from rackfit_common.reading.captures import refuse_what_is_not_data
from rackfit_common.reading.yaml_places import Written, find_places

Container = dict[str, Any] | list[Any]

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_SLIPS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space on or above this line with a plain one",
    "```": "remove the Markdown fence",
}
_ODD_KEYS = frozenset({None, "<<"})
_NO_ANCHOR = "no anchor ends before this alias; put text that starts with * in quotes"
_TOO_DEEP = "nesting is over the limit of {} levels"


class Quoted(str):
    """A scalar in quotes or in a block, which YAML never reads as a number or a boolean."""

    __slots__ = ()


class Limits(NamedTuple):
    characters: int
    depth: int
    """Mappings and lists inside one another, counted through aliases too."""
    aliased: int
    """The characters that aliases may add to the text, were each written out."""


class Repeat(NamedTuple):
    """A key that came again. Its last value is the one in the mapping."""

    mapping: dict[str, Any]
    key: str
    earlier: Any
    """The value that it replaced."""
    place: str


class _MergeKey:
    """Holds the place of one `<<` in a mapping until the mapping ends."""

    def __init__(self, mark: Any) -> None:
        self.mark = mark


class Document:
    """One document: its `root`, and where each part of it was written."""

    def __init__(self, filename: str, data: bytes, number: int) -> None:
        self.filename = filename
        self.root: Any = None
        self.repeats: list[Repeat] = []
        self._data = data
        self._number = number
        self._containers: list[Container] = []
        self._unmerged: set[int] = set()
        self._merged_from: dict[tuple[int, str], dict[str, Any]] = {}

    def place(
        self, container: Container, key: str | int | None = None, *, of_key: bool = False
    ) -> str:
        """`file:line:column` of `container[key]` or its key; of the container if it has none."""
        while isinstance(key, str) and (id(container), key) in self._merged_from:
            container = self._merged_from[id(container), key]
        written = self._written.get(id(container))
        if written is None:
            return f"{self.filename}:1:1"
        if isinstance(key, int):
            return self._at(written.children[key])
        if key is None or key not in written.keys:
            return self._at(written.start)
        return self._at(written.children[written.keys[key][-1] + (not of_key)])

    def fault(self, repeat: Repeat) -> Violation:
        """The fault that a repeated key is."""
        _, children, keys = self._written[id(repeat.mapping)]
        first = children[keys[repeat.key][0]]
        return Violation(repeat.place, f"this key is already set on line {first.line + 1}")

    def merge(self, mapping: dict[str, Any], base: dict[str, Any]) -> None:
        """Give `mapping` the keys of `base` that it lacks, with their places, as `<<` does."""
        for key, value in base.items():
            if key not in mapping:
                mapping[key] = value
                self._merged_from[id(mapping), key] = base

    @cached_property
    def _written(self) -> dict[int, Written]:
        places = find_places(self._data, self._number)
        return dict(zip(map(id, self._containers), places, strict=True))

    def _at(self, mark: Any) -> str:
        return f"{self.filename}:{mark.line + 1}:{mark.column + 1}"

    def _refusal(self, mark: Any, cause: str) -> InvalidRequestError:
        return InvalidRequestError.at(self._at(mark), cause)

    def _checked_key(self, mapping: dict[str, Any], key: object, mark: Any) -> str | _MergeKey:
        if not isinstance(key, str):
            raise self._refusal(mark, "a key must be text; put this one in quotes")
        if key == "<<" and type(key) is str:
            self._unmerged.add(id(mapping))
            return _MergeKey(mark)
        if key in mapping:
            self.repeats.append(Repeat(mapping, key, mapping[key], self._at(mark)))
        return key

    def _apply_merges(self, mapping: dict[Any, Any]) -> None:
        self._unmerged.remove(id(mapping))
        for key in [key for key in mapping if isinstance(key, _MergeKey)]:
            value = mapping.pop(key)
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._refusal(key.mark, "`<<` takes a mapping or a list of mappings")
                self.merge(mapping, base)


def read_documents(
    text: str, filename: str, limits: Limits, *, allow_repeats: bool = False
) -> Iterator[Document]:
    """Each document that is not empty, parsed when it is asked for.

    Raises InvalidRequestError at `file:line:column`, and never quotes the text, which may hold
    secrets. A repeated key is an error, unless `allow_repeats` leaves `Document.repeats` to you.
    """
    if len(text) > limits.characters:
        raise InvalidRequestError.at(
            f"{filename}:1:1", f"the file is over the limit of {limits.characters:,} characters"
        )
    refuse_what_is_not_data(text, filename)
    data = text.encode(errors="surrogatepass")
    try:
        for document in _documents(data, filename, limits):
            if document.repeats and not allow_repeats:
                raise InvalidRequestError.of([*map(document.fault, document.repeats[:100])])
            yield document
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, filename, text, limits) from None
    except yaml.reader.ReaderError as error:
        lines = data[: error.position].decode(errors="ignore").split("\n")
        raise InvalidRequestError.at(
            f"{filename}:{len(lines)}:{len(lines[-1]) + 1}", f"not YAML: {error.reason}"
        ) from None
    except UnicodeDecodeError:
        raise InvalidRequestError.at(f"{filename}:1:1", "not YAML: a tag is not UTF-8") from None


def _syntax_error(
    error: yaml.MarkedYAMLError, filename: str, text: str, limits: Limits
) -> InvalidRequestError:
    mark = error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    cause = f"not YAML: {error.problem}"
    if "nesting depth" in cause:  # libyaml's own limit, which it can meet while looking ahead.
        cause = _TOO_DEEP.format(limits.depth)
    elif error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    lines = (each for each in reversed(text.split("\n", line + 1)[: line + 1]) if each.strip())
    nearby = "".join(islice((each for each in lines if not each.lstrip().startswith("#")), 2))
    cause += next((f"; {hint}" for slip, hint in _SLIPS.items() if slip in nearby), "")
    return InvalidRequestError.at(f"{filename}:{line + 1}:{column + 1}", cause)


def _height(value: Any, known: dict[int, int]) -> int:
    if not isinstance(value, dict | list):
        return 0
    if id(value) not in known:
        children = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + max((_height(child, known) for child in children), default=0)
    return known[id(value)]


def _documents(data: bytes, filename: str, limits: Limits) -> Iterator[Document]:
    # One flat loop: this is most of the time that reading a file takes.
    next_event: Any = CParser(data).get_event
    aliased, depth = 0, limits.depth
    stack: list[tuple[Any, Any, Any, int]] = []
    # `slot` says what comes next: a key, a list's item, or the value of the key that it holds.
    a_key, an_item = object(), object()
    slot: Any = an_item
    container: Any
    value: Any
    next_event()
    for number in count():
        if type(next_event()) is StreamEndEvent:
            return
        document = Document(filename, data, number)
        opened, unmerged = document._containers, document._unmerged
        anchors: dict[str, tuple[Any, int]] = {}
        heights: dict[int, int] = {}
        container = []
        while True:
            event = next_event()
            kind = type(event)
            if kind is ScalarEvent:
                value = event.value
                if event.style:
                    value = Quoted(value)
                elif value in _NULLS and event.tag != "tag:yaml.org,2002:str":
                    value = None
                if event.anchor:
                    anchors[event.anchor] = value, len(event.value) + 1
                if slot is a_key and value not in container and value not in _ODD_KEYS:
                    slot = value
                    continue
            elif kind is MappingStartEvent or kind is SequenceStartEvent:
                if len(stack) == depth:
                    raise document._refusal(event.start_mark, _TOO_DEEP.format(depth))
                stack.append((event, container, slot, aliased))
                container, slot = ({}, a_key) if kind is MappingStartEvent else ([], an_item)
                opened.append(container)
                continue
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                value, closing = container, event
                if unmerged and id(value) in unmerged:
                    document._apply_merges(value)
                event, container, slot, aliased_before = stack.pop()
                if event.anchor:
                    written = closing.end_mark.index - event.start_mark.index
                    anchors[event.anchor] = value, written + aliased - aliased_before
            elif kind is AliasEvent:
                if event.anchor not in anchors:
                    raise document._refusal(event.start_mark, _NO_ANCHOR)
                value, size = anchors[event.anchor]
                aliased += size
                if aliased > limits.aliased:
                    cause = f"aliases expand past the limit of {limits.aliased:,} characters"
                    raise document._refusal(event.start_mark, cause)
                if len(stack) + _height(value, heights) > depth:
                    raise document._refusal(event.start_mark, _TOO_DEEP.format(depth))
            else:
                break
            if slot is an_item:
                container.append(value)
            elif slot is a_key:
                slot = document._checked_key(container, value, event.start_mark)
            else:
                container[slot] = value
                slot = a_key
        if container[0] is not None:
            document.root = container[0]
            yield document
