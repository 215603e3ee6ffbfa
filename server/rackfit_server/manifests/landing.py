"""A manifest, or a patch, that sends a reservation's pods to the nodes that it holds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rackfit_common.errors import InvalidRequestError
from rackfit_server.formats.verbatim import Scalar, read_verbatim, write_yaml
from rackfit_server.kubernetes import landing
from rackfit_server.kubernetes.documents import field
from rackfit_server.kubernetes.objects.meta import NodeTerm
from rackfit_server.manifests.files import read_documents
from rackfit_server.manifests.templates import Template
from rackfit_server.model.traits import HOSTNAME

_MANAGER = "rackfit/reservation"


class Destination(NamedTuple):
    reservation_id: str
    nodes: Mapping[int, Mapping[str, str | None]]
    """For each unit, its nodes, each with a hostname label that only it has, or None."""
    gated: bool
    """Whether this server releases each gated pod to its own node."""
    runtime_jobs: Mapping[int, Template] = {}
    """As `Manifest.runtime_jobs` gives them."""


class ManifestDraft:
    """A file that has been read as a request already. It lives no longer than the call."""

    def __init__(self, text: str, namespace: str, filename: str) -> None:
        self._documents = read_verbatim(text)
        manifest, origins = read_documents(self._documents, namespace, filename)
        self._templates = list(zip(manifest.templates, origins, strict=True))
        for template in manifest.templates:
            if template.train_job and template.train_job.spec.pod_spec_overrides:
                raise InvalidRequestError.at(
                    template.name, "`podSpecOverrides` cannot label pods: use `runtimePatches`"
                )
        for document in self._documents if namespace else ():
            _put_in_namespace(document, namespace)

    def print(self, to: Destination) -> str:
        for unit, (template, origin) in enumerate(self._templates, 1):
            if template.train_job:
                _patch_runtime(_part(origin, "spec"), to, unit)
            # A template that a controller makes up is not in the file.
            elif unit in to.nodes and isinstance(pod := template.within(origin), dict):
                _label(pod, to, unit)
                # These have their nodes already.
                if not (template.on_every_node or template.spec.node_name):
                    _steer(_part(pod, "spec"), to, unit)
        return write_yaml(self._documents)


def print_patches(to: Destination) -> str:
    """For each unit, a patch of a Job, a Deployment or anything else with `spec.template`."""
    patches = []
    for unit in sorted(to.nodes):
        pod: dict[str, Any] = {}
        _label(pod, to, unit)
        _steer(_part(pod, "spec"), to, unit)
        patches.append({"spec": {"template": pod}})
    return write_yaml(patches)


def _patch_runtime(spec: dict[str, Any], to: Destination, train_job: int) -> None:
    """A TrainJob's pod templates are in its runtime, and the last of its patches wins."""
    pods: dict[str, dict[str, Any]] = {}
    for unit, job in to.runtime_jobs.items():
        if unit in to.nodes and job.runtime_job and job.runtime_job[0] == train_job:
            pod = pods[Scalar.quoted(job.runtime_job[1])] = {}
            _label(pod, to, unit)
            # The patch takes the place of the job's own terms.
            if (own := job.spec.affinity.node_affinity.required) and not to.gated:
                required = {"nodeSelectorTerms": list(map(_written, own.node_selector_terms))}
                pod["spec"] = {"affinity": {"nodeAffinity": {landing.REQUIRED: required}}}
            _steer(_part(pod, "spec"), to, unit)
    # A file with overrides is for a release that has no patches.
    if overrides := field(spec, "podtemplateoverrides"):
        overrides += [{"targetJobs": [{"name": name}], **pod} for name, pod in pods.items()]
        return
    jobs = [{"name": name, "template": {"spec": {"template": pod}}} for name, pod in pods.items()]
    patch = {"template": {"spec": {"replicatedJobs": jobs}}}
    others = [p for p in spec.get("runtimePatches") or () if field(p, "manager") != _MANAGER]
    spec["runtimePatches"] = [*others, {"manager": _MANAGER, "trainingRuntimeSpec": patch}]


def _written(term: NodeTerm) -> landing.Term:
    parts = {"matchExpressions": term.match_expressions, "matchFields": term.match_fields}
    return {
        part: [
            {"key": Scalar.quoted(each.key), "operator": each.operator}
            | ({"values": list(map(Scalar.quoted, each.values))} if each.values else {})
            for each in expressions
        ]
        for part, expressions in parts.items()
        if expressions
    }


def _label(pod: dict[str, Any], to: Destination, unit: int) -> None:
    labels = _part(_part(pod, "metadata"), "labels")
    labels[landing.RESERVATION_LABEL] = Scalar.quoted(to.reservation_id)
    labels[landing.UNIT_LABEL] = Scalar.quoted(str(unit))


def _steer(spec: dict[str, Any], to: Destination, unit: int) -> None:
    if to.gated:
        gates = spec.get("schedulingGates") or []
        others = [gate for gate in gates if field(gate, "name") != landing.GATE]
        spec["schedulingGates"] = [*others, {"name": landing.GATE}]
        return
    required = _part(_part(_part(spec, "affinity"), "nodeAffinity"), landing.REQUIRED)
    terms = required.get("nodeSelectorTerms") or []
    required["nodeSelectorTerms"] = landing.narrowed(terms, _terms(to.nodes[unit]))


def _terms(nodes: Mapping[str, str | None]) -> Sequence[landing.Term]:
    """By hostname where that will do, since it takes one term for any number of nodes."""
    terms = [landing.named_node(Scalar.quoted(name)) for name, host in nodes.items() if not host]
    if hosts := [Scalar.quoted(host) for host in nodes.values() if host]:
        terms.append({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hosts}]})
    return terms


def _put_in_namespace(item: Any, namespace: str) -> None:
    """Kubernetes ignores it on a kind that has none."""
    items = item if isinstance(item, list) else field(item, "items")
    if isinstance(items, list):
        for each in items:
            _put_in_namespace(each, namespace)
    elif isinstance(item, dict) and not field(metadata := _part(item, "metadata"), "namespace"):
        metadata["namespace"] = Scalar.quoted(namespace)


def _part(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(part := field(mapping, key), dict):
        part = mapping[key] = {}
    return part
