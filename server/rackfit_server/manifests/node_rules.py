"""What a pod needs its node to be: labels, a name, open, and with no taint that it minds."""

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.kubernetes.objects import pods
from rackfit_server.kubernetes.objects.pods import PodSpec
from rackfit_server.kubernetes.selectors import terms_of
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.templates import Template
from rackfit_server.model import traits
from rackfit_server.model.labels import NOT_IN, Requirement, equals
from rackfit_server.model.nodes import CORDON
from rackfit_server.model.rules import IN_SERVICE, Labelled, Rule, Tolerating, Toleration

_SUBJECT_LENGTH = 200


def _unless(*causes: str) -> Labelled:
    closed = Requirement(traits.OUT_OF_SERVICE, NOT_IN, frozenset(causes))
    return IN_SERVICE._replace(terms=((closed,),))


# Kubernetes keeps pods off a node that is not ready only through its taints.
_KNOWN = _unless(traits.STALE, traits.DRAINED)
_NOT_CORDONED = _unless(traits.STALE, traits.DRAINED, traits.CORDONED)


def selecting(spec: PodSpec) -> list[Labelled]:
    """Its nodeSelector and required node affinity, a rule to each label where that can be."""
    needs = [equals(key, value) for key, value in spec.node_selector.items()]
    either = []
    if required := spec.affinity.node_affinity.required:
        terms = terms_of(required)
        if len(terms) == 1:
            needs += terms[0]
        else:
            shown = " or ".join(",".join(map(str, term)) for term in terms) or "none can match"
            subject = f"the labels of its node affinity ({shown:.{_SUBJECT_LENGTH}})"
            either = [Labelled(code.REASON_CODE_NODE_SELECTOR, subject, terms)]
    return [*map(_needing, needs), *either]


def named_node(spec: PodSpec) -> list[Labelled]:
    return [_needing(equals(traits.NAME, spec.node_name))] if spec.node_name else []


def toleration_of(given: pods.Toleration) -> Toleration:
    return Toleration(given.key, None if given.operator == "Exists" else given.value, given.effect)


def tolerating(template: Template, context: Context) -> Tolerating:
    spec, given = template.spec, () if template.stored else context.tolerations
    own = list(map(toleration_of, spec.tolerations))
    if not context.is_kubernetes:
        # Elsewhere such a taint only keeps the node for pods that use the resource.
        used = (name for each in spec.containers for name in each.resources.limits if "/" in name)
        own += map(Toleration, used)
    return Tolerating((*own, *given))


def opening(spec: PodSpec, taints: Tolerating, context: Context) -> tuple[Rule, Rule]:
    """A pod with a nodeName meets only the kubelet, which minds no cordon and no NoSchedule."""
    service = _KNOWN if spec.node_name or taints.covers(CORDON) else _NOT_CORDONED
    if spec.node_name:
        taints = Tolerating((*taints.tolerations, Toleration("", None, "NoSchedule")))
    return service if context.is_kubernetes else IN_SERVICE, taints


def _needing(label: Requirement) -> Labelled:
    subject = f"the {label}" if label.key == traits.NAME else f"the label {label}"
    return Labelled(code.REASON_CODE_NODE_SELECTOR, subject[:_SUBJECT_LENGTH], ((label,),))
