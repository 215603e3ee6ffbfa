"""The objects of a manifest file: those that make pods, and those that bear on them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading import yaml_tree
from rackfit_common.reading.documents import DEPTH, is_json, parse_documents
from rackfit_common.reading.keys import resembling
from rackfit_server.kubernetes import objects
from rackfit_server.kubernetes.documents import field, group_of, is_custom, items_of, kind_of
from rackfit_server.kubernetes.loose import read_loosely
from rackfit_server.kubernetes.objects import CONTEXT_KINDS, Kind, Object
from rackfit_server.kubernetes.objects.meta import Part
from rackfit_server.kubernetes.pruning import prune
from rackfit_server.manifests.checks.faults import is_name
from rackfit_server.manifests.checks.objects import check_object, check_template
from rackfit_server.manifests.checks.resources import doubtful_sizes
from rackfit_server.manifests.companions import COMPANIONS, with_companions
from rackfit_server.manifests.kinds import MAKERS, Maker, trainer
from rackfit_server.manifests.manifest import Manifest
from rackfit_server.manifests.templates import Owner, Template
from rackfit_server.manifests.topology.bonds import check_kueue
from rackfit_server.model.rules import Toleration
from rackfit_server.words import listed

_KINDS: dict[tuple[str, str], Maker | Kind] = {
    **{(maker.group, maker.kind.lower()): maker for maker in MAKERS},
    **{(kind.group(), kind.__name__.lower()): kind for kind in CONTEXT_KINDS},
    (objects.KaiTopology.group(), "topology"): objects.KaiTopology,
}
_GROUPS = {name: group for group, name in reversed(_KINDS)}
"""The usual group of each kind."""
_WRAPPER = ("workload.codeflare.dev", "appwrapper")
_PODLESS = {("", "podtemplate"), ("apps", "controllerrevision")}
_WITH_STATE = (objects.PersistentVolume, objects.PersistentVolumeClaim, objects.ResourceClaim)
_DEFINITION = "customresourcedefinition"
_LISTS = re.compile(f"({'|'.join(_GROUPS)})?list")
_YAML_LIMITS = yaml_tree.Limits(limits.MANIFEST_CHARACTERS, DEPTH, limits.MANIFEST_CHARACTERS)
_ALIAS = re.compile(r"\*[\w-]")
_QUICK_CHARACTERS = 16_000


def is_quick(text: str) -> bool:
    """Whether it is surely read in a few milliseconds. Aliases can make a short text a long one."""
    return len(text) <= _QUICK_CHARACTERS and not _ALIAS.search(text)


def read_manifest(
    text: str,
    namespace: str = "",
    filename: str = "kubernetes",
    tolerations: tuple[Toleration, ...] = (),
) -> Manifest:
    """`namespace` is for objects that name none, and `tolerations` are added to every pod.

    Raises InvalidRequestError, which names the object and the field, and never quotes a value that
    is not read.
    """
    if len(text) > limits.MANIFEST_CHARACTERS:
        most = limits.MANIFEST_CHARACTERS
        raise InvalidRequestError.at(filename, f"it is over the limit of {most:,} characters")
    try:
        documents = _parsed(text, filename)
    except InvalidRequestError as error:
        if "{{" not in text:
            raise
        place, cause = error.violations[0]
        hint = "if this is a chart's template, give the output of `helm template`"
        raise InvalidRequestError.at(place, f"{cause}; {hint}") from None
    return read_documents(documents, namespace, filename)[0]._replace(tolerations=tolerations)


def read_documents(
    documents: Iterable[Any], namespace: str, filename: str
) -> tuple[Manifest, list[Any]]:
    """With each template's object as it was parsed. Those may hold secrets."""
    reader = _Reader(filename, namespace or "default")
    for number, document in enumerate(documents, 1):
        reader.read(document, f"document {number}")
    return reader.contents()


def _parsed(text: str, filename: str) -> list[Any]:
    if is_json(text):
        return parse_documents(text, filename)
    # Each field is read by its own type, so a pass to tell numbers from text would be wasted.
    return [each.root for each in yaml_tree.read_documents(text, filename, _YAML_LIMITS)]


class _Reader:
    def __init__(self, filename: str, namespace: str) -> None:
        self._filename, self._namespace = filename, namespace
        self._made: dict[object, tuple[list[Template], Any]] = {}
        """Each object's templates, and the object as it was parsed."""
        self._objects: dict[str, dict[str, Any]] = {}
        self._companions: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        """By namespace and then by resource, their names."""
        self._name, self._units = "", 0
        self._warnings: list[str] = []
        self._skipped: dict[str, None] = {}

    def contents(self) -> tuple[Manifest, list[Any]]:
        templates = [each for made, _ in self._made.values() for each in made]
        origins = [origin for made, origin in self._made.values() for _ in made]
        if not any(each.pods for each in templates):
            cause = "its counts are all 0" if templates else "none of its objects makes any"
            raise InvalidRequestError.at(self._filename, f"the file asks for no pods: {cause}")
        if sum(each.claims for each in templates) > limits.MANIFEST_CLAIMS:
            cause = f"its pod templates are over the limit of {limits.MANIFEST_CLAIMS} claims"
            raise InvalidRequestError.at(self._filename, cause)
        for each in templates:
            if waiting := each.train_job:
                runtime = self._objects.get(waiting.kind.__name__, {}).get(waiting.key)
                for job in trainer.expand(each, runtime.spec) if runtime else ():
                    check_template(job)
        if self._skipped:
            kinds = listed(list(self._skipped))
            self._warnings.append(f"{self._filename}: skipped as holding no pod template: {kinds}")
        for index, each in enumerate(templates):
            if given := self._companions.get(each.namespace):
                templates[index] = with_companions(each, origins[index], given)
        return Manifest(self._name, templates, self._objects, self._warnings), origins

    def read(self, item: Any, place: str, implied: str = "") -> None:
        """`implied` is the kind of the items of a typed list."""
        if item is None:
            return
        kind = kind_of(item) or implied
        name = kind.lower()
        try:
            items = items_of(item)
        except InvalidRequestError as error:
            raise self._fault(place, str(error)) from None
        if items is not None:
            for index, each in enumerate(items):
                self.read(each, f"{place}, items[{index}]", kind[:-4])
            return
        if not (name.isascii() and name.isalnum()):
            raise self._fault(place, "it is not a Kubernetes object: `kind` is missing or misspelt")
        if _LISTS.fullmatch(name):
            raise self._fault(place, "a list needs `items`")
        if (group := group_of(item)) is None:
            group = _GROUPS.get(name, "")
        given = field(item, "metadata", "name") or field(item, "metadata", "generateName")
        if isinstance(given, str | int):
            place = f"{kind} {str(given).strip()[:80]!r}"
        if (group, name) == ("", "node") and field(item, "status"):
            raise self._fault(place, "this is a dump of a cluster; pass it with --inventory")
        if known := _KINDS.get((group, name)):
            self._known(item, known, f"{self._filename}: {place}")
        elif (group, name) == _WRAPPER:
            parts = field(item, "spec", "components")
            if not isinstance(parts, list):
                raise self._fault(place, "it needs spec.components")
            for index, part in enumerate(parts):
                self.read(field(part, "template") or {}, f"{place}, spec.components[{index}]")
        elif not group and f"{name}s" in COMPANIONS:
            namespace = str(field(item, "metadata", "namespace") or "").strip() or self._namespace
            self._companions[namespace][f"{name}s"].add(str(given).strip())
        elif (group, name) not in _PODLESS and name != _DEFINITION:
            self._unknown(item, group, kind, place)

    def _known(self, item: Any, known: Maker | Kind, place: str) -> None:
        struct: type[Any] = known.struct if isinstance(known, Maker) else known
        try:
            read = read_loosely(item, struct, strict=True)
        except InvalidRequestError as error:
            raise InvalidRequestError.at(place, str(error)) from None
        metadata = read.metadata
        name = metadata.name or metadata.generate_name
        namespace = metadata.namespace or self._namespace
        if not (is_name(name) and is_name(namespace)):
            cause = "it needs a name; that and a namespace have no spaces or control characters"
            raise InvalidRequestError.at(f"{place}: metadata", cause)
        if not isinstance(known, Maker):
            self._keep(read, name, namespace if struct.namespaced else "", place)
        elif "test" in metadata.annotations.get("helm.sh/hook", ""):
            self._warnings.append(f"{place} is skipped, since only `helm test` creates it")
        else:
            serial = len(self._made)
            owner = Owner(known.kind, name, namespace, place, metadata, serial, read.api_version)
            self._make(read.spec, known, owner, item)

    def _keep(self, item: Object, name: str, namespace: str, place: str) -> None:
        # What a saved object says of its own state is not applied.
        metadata = replace(item.metadata, name=name, namespace=namespace, deletion_timestamp="")
        item = replace(item, metadata=metadata)
        if isinstance(item, _WITH_STATE):
            item = replace(item, status=type(item)().status)
        if isinstance(item, objects.ResourceSlice | objects.DeviceTaintRule):
            self._warnings.append(f"{place} is skipped, since it belongs in the inventory")
            return
        check_object(item, place)
        self._objects.setdefault(type(item).__name__, {})[item.key] = prune(item)

    def _make(self, spec: Part, maker: Maker, owner: Owner, origin: Any) -> None:
        # With generateName, each is an object of its own.
        key = (maker, owner.namespace, owner.metadata.name or owner.serial)
        if key in self._made:
            self._units -= len(self._made[key][0])
            self._warnings.append(f"{owner.place} is there twice, and the last one counts")
        templates: list[Template] = []
        for template in maker.templates(spec, owner):
            self._units += 1
            if self._units > limits.UNITS:
                cause = f"it is over the limit of {limits.UNITS} pod templates"
                raise InvalidRequestError.at(self._filename, cause)
            check_template(template)
            self._warnings += doubtful_sizes(template)
            if not templates and maker.kind != "Pod":
                counted = f"{maker.kind.lower()}s.{maker.group}".removesuffix(".")
                template = template._replace(creates={counted: 1, **template.creates})
            templates.append(template)
        if not templates and maker.kind != "RayJob":
            raise owner.fault("spec", "it has no pod template")
        if maker.kind != "Pod":
            check_kueue(owner.place, [(each.bonds, each.groups, each.size) for each in templates])
        self._made[key] = templates, origin
        self._name = self._name or owner.name

    def _unknown(self, item: Any, group: str, kind: str, place: str) -> None:
        name, usual = kind.lower(), _GROUPS.get(kind.lower())
        built_in = not is_custom(group)
        meant = resembling(name, _GROUPS, narrowly=True)
        if meant and _GROUPS[meant] == group:
            raise self._fault(place, "`kind` is misspelt")
        path = next(_demands(item), None)
        if usual is not None and (path is not None or built_in):
            where = f"the API group {usual!r}" if usual else "apiVersion v1"
            raise self._fault(place, f"rackfit reads a {kind} only in {where}, not in {group!r}")
        if path is not None:
            raise self._fault(
                place,
                f"it asks for pods or resources at {path}, but rackfit does not know this kind, "
                "nor how many pods it makes; give those pods as a kind that it reads",
            )
        if not built_in:
            self._skipped[kind] = None

    def _fault(self, place: str, cause: str) -> InvalidRequestError:
        return InvalidRequestError.at(f"{self._filename}: {place}", cause)


def _demands(value: Any, path: str = "") -> Iterator[str]:
    """The paths of the containers and resource requests inside an object."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _demands(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, dict | list) and item:
                here = f"{path}.{key if is_name(key) else '*':.80}".removeprefix(".")
                if _asks(key.lower(), item):
                    yield here
                yield from _demands(item, here)


def _asks(key: str, value: dict[str, Any] | list[Any]) -> bool:
    if isinstance(value, list):
        return key == "containers" and isinstance(value[0], dict)
    if key == "container":
        return "image" in value
    return key in ("requests", "limits") and any(
        name in ("cpu", "memory") or "/" in name for name in value
    )
