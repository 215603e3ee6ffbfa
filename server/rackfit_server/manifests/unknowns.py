"""Hard rules that cannot be evaluated. Each is taken out of a pod set, and named in a doubt."""

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.manifests import hami
from rackfit_server.manifests.checks.resources import is_extended
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.model.constraints import Apart, Beside, Constraint, Spread
from rackfit_server.model.labels import ABSENT, Requirement
from rackfit_server.model.rules import Labelled, Rule
from rackfit_server.model.traits import VENDOR_UNKNOWN, is_trait
from rackfit_server.words import listed

_SHARES = (
    *(hami.MEMORY, hami.CORES, hami.PRIORITY),
    *("volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"),
)
"""How the names of HAMi's resources start. Those left here are of cards that no node lists."""
_NO_VENDOR = "it needs nodes whose source does not say who made their GPUs"
_OF_KNOWN_VENDOR = Labelled(
    code.REASON_CODE_FACT_UNKNOWN, "", ((Requirement(VENDOR_UNKNOWN, ABSENT),),)
)
_NO_LABELS = "it turns on the labels of nodes, and the cluster's source gives none"


def set_aside_unknown_rules(draft: Draft, context: Context) -> None:
    spec, units = draft.template.spec, (draft.unit,)
    rules = [
        *draft.template.unknown_rules,
        *(f"its scheduling gate {each.name}" for each in spec.scheduling_gates),
        *(
            f"the disk that its volume {each.name} names"
            for each in spec.volumes
            if each.aws_elastic_block_store or each.gce_persistent_disk or each.iscsi or each.rbd
        ),
    ]
    other = spec.scheduler_name not in ("", "default-scheduler") and not spec.node_name
    if other:
        note = f"pods for the scheduler {spec.scheduler_name} were judged by kube-scheduler's rules"
        context.notes[note] = None
    for name in [name for name in draft.requests if is_extended(name)]:
        if name.startswith(_SHARES):
            rules.append(f"HAMi's resource {name}")
            del draft.requests[name]
        elif other and not context.cluster.lists(name):
            rules.append(f"{name}, which no node lists but the scheduler {spec.scheduler_name} may")
            del draft.requests[name]
        elif "gpu" in name and context.cluster.has_label(VENDOR_UNKNOWN):
            context.unknown_fact(_NO_VENDOR, units, _OF_KNOWN_VENDOR)
    if rules:
        message = f"rackfit cannot evaluate {listed(list(dict.fromkeys(rules)))}"
        context.unknown_rule(message, units)


def set_aside_labels(draft: Draft, context: Context) -> None:
    """On a cluster whose source gives no labels."""
    rules = [rule for rule in draft.rules if not needs_labels(rule)]
    constraints = [each for each in draft.constraints if not _is_labelled(each)]
    if len(rules) + len(constraints) < len(draft.rules) + len(draft.constraints):
        draft.rules, draft.constraints = rules, constraints
        doubt_labels(context, draft.unit)


def doubt_labels(context: Context, unit: int) -> None:
    context.unknown_fact(_NO_LABELS, (unit,))


def needs_labels(rule: Rule) -> bool:
    return isinstance(rule, Labelled) and not all(is_trait(r.key) for t in rule.terms for r in t)


def _is_labelled(constraint: Constraint) -> bool:
    if isinstance(constraint, Apart):
        return not is_trait(constraint.term.key)
    if isinstance(constraint, Beside):
        return not all(is_trait(term.key) for term in constraint.terms)
    among = constraint.among if isinstance(constraint, Spread) else ()
    return not is_trait(constraint.key) or any(map(needs_labels, among))
