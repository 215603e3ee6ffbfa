"""What all objects share: names, labels, and selectors of labels."""

from typing import Annotated, ClassVar

import msgspec


def one_of(*words: str) -> msgspec.Meta:
    """Marks text that has a few known values. Decoding takes any, since Kubernetes adds more."""
    return msgspec.Meta(extra={"words": words})


Resources = Annotated[dict[str, str], msgspec.Meta(extra={"resources": True})]
"""Quantities by the name of a resource."""
Verbatim = Annotated[str, msgspec.Meta(extra={"verbatim": True})]
"""Text that keeps the spaces around it."""
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class Part(msgspec.Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    unread: ClassVar[tuple[str, ...]] = ()
    """Real fields that could be taken for a slip, or for a field that belongs elsewhere."""
    closed: ClassVar[bool] = False
    """Whether it has no other fields than those that are read and `unread`."""


class Owner(Part, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Metadata(Part, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    owner_references: tuple[Owner, ...] = ()

    unread = ("generation",)


class Object(Part, frozen=True):
    path: ClassVar[str]
    """Where the API server lists them, unless it serves only other versions."""
    namespaced: ClassVar[bool] = False
    metadata: Metadata = Metadata()

    @classmethod
    def group(cls) -> str:
        """Its API group, which is empty for the core one."""
        return cls.path.split("/")[1] if cls.path.startswith("apis/") else ""

    @classmethod
    def plural(cls) -> str:
        return cls.path.rpartition("/")[2]

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}".removeprefix("/")


class Condition(Part, frozen=True):
    type: Annotated[str, one_of("Ready", "PodScheduled", "PodResizePending")] = ""
    status: Annotated[str, one_of("True", "False", "Unknown")] = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Expression(Part, frozen=True):
    key: str = ""
    operator: Annotated[str, one_of("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")] = "In"
    values: tuple[str, ...] = ()

    closed = True


class Selector(Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()

    closed = True

    def expressions(self) -> tuple[Expression, ...]:
        """All that it requires."""
        equal = [Expression(key, "In", (value,)) for key, value in self.match_labels.items()]
        return (*equal, *self.match_expressions)


class NodeTerm(Part, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    closed = True


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    closed = True
