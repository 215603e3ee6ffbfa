"""YAML as plain dicts, lists and text, with the place of every key and value.

Scalars keep their source text, because the right type for `010`, `no` or `1.50` depends on the
field. An unquoted null is None, other unquoted scalars are `str`, and the rest are `Quoted`.
An alias gives the very object that its anchor names, so treat the tree as read-only.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import yaml
from yaml import (
    AliasEvent,
    DocumentEndEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
    StreamEndEvent,
)
from yaml._yaml import CParser

from rackfit._errors import InvalidRequestError, Violation

Container = dict[str, Any] | list[Any]

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_SLIPS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space on or above this line with a plain one",
    "```": "remove the Markdown fence",
}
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
    first_line: int


class _Mark(Protocol):
    line: int
    column: int


class Document:
    """One document: its `root`, and where each part of it was written."""

    def __init__(self, filename: str) -> None:
        self.filename = filename
        self.root: Any = None
        self.repeats: list[Repeat] = []
        # By id: where a container starts, its children (keys and values by turns), their starts.
        self._sources: dict[int, tuple[_Mark, list[Any], list[_Mark]]] = {}
        self._keys: dict[int, dict[str, int]] = {}

    def place(
        self, container: Container, key: str | int | None = None, *, of_key: bool = False
    ) -> str:
        """`file:line:column` of `container[key]` or its key; of the container if it has none."""
        if id(container) not in self._sources:
            return f"{self.filename}:1:1"
        start, children, marks = self._sources[id(container)]
        if isinstance(key, int):
            return self._at(marks[key])
        if key not in container:
            return self._at(start)
        if id(container) not in self._keys:
            self._keys[id(container)] = {name: 2 * n for n, name in enumerate(children[::2])}
        return self._at(marks[self._keys[id(container)][str(key)] + (not of_key)])

    def merge(self, mapping: dict[str, Any], base: dict[str, Any]) -> None:
        """Give `mapping` the keys of `base` that it lacks, with their places, as `<<` does."""
        _, children, marks = self._sources[id(mapping)]
        _, pairs, places = self._sources[id(base)]
        for index in range(0, len(pairs), 2):
            key = pairs[index]
            if key in base and key not in mapping:
                mapping[key] = base[key]
                children += (key, base[key])
                marks += places[index : index + 2]

    def _at(self, mark: _Mark) -> str:
        return f"{self.filename}:{mark.line + 1}:{mark.column + 1}"

    def _refusal(self, mark: _Mark, cause: str) -> InvalidRequestError:
        return InvalidRequestError.at(self._at(mark), cause)

    def _unusual_mapping(self, children: list[Any], marks: list[_Mark]) -> dict[str, Any]:
        """Build a mapping that has merges, repeats or odd keys."""
        mapping: dict[str, Any] = {}
        lines: dict[str, int] = {}
        merged: list[Any] = []
        for key, value, mark in zip(children[::2], children[1::2], marks[::2], strict=True):
            if not isinstance(key, str):
                raise self._refusal(mark, "a key must be text; put this one in quotes")
            if key == "<<" and type(key) is str:
                bases = value if isinstance(value, list) else [value]
                if not all(isinstance(base, dict) for base in bases):
                    raise self._refusal(mark, "`<<` takes a mapping or a list of mappings")
                merged += bases
                continue
            if key in mapping:
                self.repeats.append(Repeat(mapping, key, mapping[key], self._at(mark), lines[key]))
            lines.setdefault(key, mark.line + 1)
            mapping[key] = value
        self._sources[id(mapping)] = marks[0], children, marks
        for base in merged:
            self.merge(mapping, base)
        return mapping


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
    data = text.encode(errors="surrogatepass")
    try:
        for document in _documents(CParser(data), filename, limits):
            if document.repeats and not allow_repeats:
                raise InvalidRequestError.of([repeated(key) for key in document.repeats[:100]])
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


def repeated(repeat: Repeat) -> Violation:
    """The fault that a repeated key is."""
    return Violation(repeat.place, f"this key is already set on line {repeat.first_line}")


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
    nearby = "".join(text.split("\n", line + 1)[max(line - 1, 0) : line + 1])
    cause += next((f"; {hint}" for slip, hint in _SLIPS.items() if slip in nearby), "")
    return InvalidRequestError.at(f"{filename}:{line + 1}:{column + 1}", cause)


def _height(value: Any, known: dict[int, int]) -> int:
    if not isinstance(value, dict | list):
        return 0
    if id(value) not in known:
        children = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + max((_height(child, known) for child in children), default=0)
    return known[id(value)]


def _documents(parser: CParser, filename: str, limits: Limits) -> Iterator[Document]:
    # One flat loop: this is most of the time that reading a file takes.
    document = Document(filename)
    sources = document._sources
    anchors: dict[str, tuple[Any, int]] = {}
    heights: dict[int, int] = {}
    stack: list[tuple[Any, list[Any], list[_Mark], int]] = []
    children: list[Any] = []
    marks: list[_Mark] = []
    aliased, depth = 0, limits.depth
    event: Any
    value: Any
    next_event = parser.get_event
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
            children.append(value)
            marks.append(event.start_mark)
        elif kind is MappingStartEvent or kind is SequenceStartEvent:
            if len(stack) == depth:
                raise document._refusal(event.start_mark, _TOO_DEEP.format(depth))
            stack.append((event, children, marks, aliased))
            children, marks = [], []
        elif kind is MappingEndEvent or kind is SequenceEndEvent:
            value = children
            if kind is MappingEndEvent:
                length = len(children)
                try:
                    if length == 2:
                        value = {children[0]: children[1]}
                    elif length == 4:
                        value = {children[0]: children[1], children[2]: children[3]}
                    else:
                        pairs = iter(children)
                        value = dict(zip(pairs, pairs))  # noqa: B905 - `strict` is slow
                except TypeError:
                    value = {}
                if 2 * len(value) != length or "<<" in value or None in value:
                    value = document._unusual_mapping(children, marks)
            opening, siblings, sibling_marks, aliased_before = stack.pop()
            start = opening.start_mark
            sources[id(value)] = start, children, marks
            if opening.anchor:
                written = event.end_mark.index - start.index
                anchors[opening.anchor] = value, written + aliased - aliased_before
            children, marks = siblings, sibling_marks
            children.append(value)
            marks.append(start)
        elif kind is AliasEvent:
            if event.anchor not in anchors:
                cause = "no anchor ends before this alias; put text that starts with * in quotes"
                raise document._refusal(event.start_mark, cause)
            value, size = anchors[event.anchor]
            aliased += size
            if aliased > limits.aliased:
                cause = f"aliases expand past the limit of {limits.aliased:,} characters"
                raise document._refusal(event.start_mark, cause)
            if len(stack) + _height(value, heights) > depth:
                raise document._refusal(event.start_mark, _TOO_DEEP.format(depth))
            children.append(value)
            marks.append(event.start_mark)
        elif kind is DocumentEndEvent:
            document.root = children[0]
            if document.root is not None:
                yield document
            document = Document(filename)
            sources, anchors, heights, children, marks = document._sources, {}, {}, [], []
        elif kind is StreamEndEvent:
            return
