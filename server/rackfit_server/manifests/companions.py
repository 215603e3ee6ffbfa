"""A file's objects that pods wait for, such as ConfigMaps. No inventory says which exist."""

from collections.abc import Iterator, Mapping
from typing import Any

from rackfit_common.reading.keys import fold
from rackfit_server.kubernetes.documents import field
from rackfit_server.manifests.templates import Template

COMPANIONS = ("configmaps", "secrets", "serviceaccounts", "services")

_REFERENCES = {
    **dict.fromkeys(("configmap", "configmapref", "configmapkeyref"), "configmaps"),
    **dict.fromkeys(("secret", "secretref", "secretkeyref", "nodepublishsecretref"), "secrets"),
}


def with_companions(template: Template, origin: Any, given: Mapping[str, set[str]]) -> Template:
    """`given` has the names of those in its namespace, by resource."""
    spec = field(template.within(origin), "spec")
    # The kubelet passes over a volume that no container mounts.
    mounted = template.mounted
    volumes = [each for each in field(spec, "volumes") or () if _text(each, "name") in mounted]
    named = {
        *_references([volumes, field(spec, "containers"), field(spec, "initContainers")]),
        ("serviceaccounts", _text(spec, "serviceAccountName") or _text(spec, "serviceAccount")),
    }
    needed = frozenset((resource, name) for resource, name in named if name in given[resource])
    used = {resource for resource, _ in needed}.union(template.creates)
    if field(spec, "imagePullSecrets"):
        used.add("secrets")
    # A TrainJob's pods are in its runtime, of which no such name is kept.
    rivals = {
        r: len(given[r]) for r in COMPANIONS if given[r] and (r in used or template.train_job)
    }
    return template._replace(companions=rivals, waits_for=needed)


def _references(value: Any) -> Iterator[tuple[str, str]]:
    """Each resource and name that is not optional."""
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if (resource := _REFERENCES.get(fold(key[:80]))) is None:
                yield from _references(item)
            elif _text(item, "optional").lower() in ("", "false", "no", "off", "n"):
                yield resource, _text(item, "secretName") or _text(item, "name")


def _text(value: Any, key: str) -> str:
    return str(field(value, key) or "").strip()
