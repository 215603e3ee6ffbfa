"""Where a pod may be beside others: host ports, affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Sequence

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.kubernetes import objects
from rackfit_server.kubernetes.allocations import host_ports, own_selector
from rackfit_server.kubernetes.objects import pods as written
from rackfit_server.kubernetes.selectors import term_of
from rackfit_server.manifests.context import Context, Units
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.node_rules import named_node
from rackfit_server.model import traits
from rackfit_server.model.constraints import Apart, Beside, Spread
from rackfit_server.model.labels import EXISTS, NOT_IN, Pods, PodTerm, Requirement, Term, matches
from rackfit_server.model.rules import Labelled, Rule, Tolerating
from rackfit_server.model.terms import NAMESPACE_NAME

_NO_PODS = "it turns on the pods that are running, and the inventory gives none"
_NOT_ALL_PODS = "it turns on the pods that are running, and some are too large to list"


def add_ports(draft: Draft) -> None:
    for each in host_ports(draft.template.spec):
        port = each.port, each.protocol, each.ip
        draft.labels |= traits.port_labels(*port)
        subject = f"host port {each.port}{'/' * bool(each.protocol)}{each.protocol}"
        draft.constraints += [
            Apart(code.REASON_CODE_HOST_PORT, subject, term) for term in traits.port_rivals(*port)
        ]


def add_anti_affinity(draft: Draft, context: Context) -> None:
    for term in draft.template.spec.affinity.pod_anti_affinity.required:
        if (pods := _selected(term, draft, context)) is None:
            continue
        key, subject = _key(term, context), f"its anti-affinity on {term.topology_key}"
        if _turns_on_namespaces(term, context):
            everywhere = PodTerm(key, pods._replace(namespace_labels=()))
            sure = Apart(code.REASON_CODE_POD_ANTI_AFFINITY, subject, everywhere)
            context.unseen(objects.Namespace, "the labels of namespaces", (draft.unit,), sure)
            pods = pods._replace(namespace_labels=None)
        apart = Apart(code.REASON_CODE_POD_ANTI_AFFINITY, subject, PodTerm(key, pods))
        draft.constraints.append(apart)


def avoid_named_pods(drafts: Sequence[Draft], context: Context) -> None:
    """A pod that names its node is there before any of the file's is scheduled. Nothing checks its
    anti-affinity for it, but the scheduler then keeps the others out of its domain."""
    phases = context.phases
    for named in drafts:
        spec = named.template.spec
        for term in spec.affinity.pod_anti_affinity.required if spec.node_name else ():
            others = [
                each
                for each in drafts
                if not each.template.spec.node_name
                and (not phases or any({named.unit, each.unit} <= phase for phase in phases))
            ]
            _keep_away(others, named, term, context)


def _keep_away(others: list[Draft], named: Draft, term: written.PodTerm, context: Context) -> None:
    pods, key, cluster = _selected(term, named, context), _key(term, context), context.cluster
    there = (cluster.nodes[n].label(key) for n in cluster.select(named_node(named.template.spec)))
    domain = frozenset(each for each in there if each is not None)
    if pods is None or (context.has_labels and not domain):
        return
    subject = f"a {term.topology_key} that the anti-affinity of {named.template.name} leaves open"
    outside = ((Requirement(key, NOT_IN, domain),),)
    rule = Labelled(code.REASON_CODE_POD_ANTI_AFFINITY, subject, outside)
    for draft in (each for each in others if matches(pods.labels, each.labels)):
        namespace = draft.template.namespace
        if namespace not in pods.namespaces and _turns_on_namespaces(term, context):
            context.unseen(objects.Namespace, "the labels of namespaces", (draft.unit,), rule)
        elif pods.include(draft.labels, namespace, cluster.namespace_labels(namespace)):
            draft.rules.append(rule)


def add_affinity(draft: Draft, context: Context) -> None:
    terms, units = draft.template.spec.affinity.pod_affinity.required, (draft.unit,)
    if not terms:
        return
    draft.rules += _keyed(terms, code.REASON_CODE_POD_AFFINITY, "pod affinity", context)
    selected = [_selected(term, draft, context) for term in terms]
    if None in selected:
        message = "a term of its pod affinity has no labelSelector, and so matches no pod"
        context.refuse(code.REASON_CODE_POD_AFFINITY, message, units)
    elif any(_turns_on_namespaces(term, context) for term in terms):
        context.unseen(objects.Namespace, "the labels of namespaces", units)
    elif _sees_pods(context, units):
        around = zip(terms, filter(None, selected), strict=True)
        keys = " and ".join(dict.fromkeys(term.topology_key for term in terms))
        near = tuple(PodTerm(_key(term, context), pods) for term, pods in around)
        subject = f"its pod affinity on {keys}"
        draft.constraints.append(Beside(code.REASON_CODE_POD_AFFINITY, subject, near))


def add_spread(
    draft: Draft, selected: Sequence[Labelled], taints: Tolerating, context: Context
) -> None:
    """`selected` and `taints` are the pod's own rules, which a constraint may honour."""
    template, units = draft.template, (draft.unit,)
    hard = template.spec.hard_spread
    keyed = _keyed(hard, code.REASON_CODE_TOPOLOGY_SPREAD, "topology spread", context)
    draft.rules += keyed
    for each in hard:
        # Unlike everywhere else, an empty selector counts no pod.
        if not (labels := term_of(own_selector(each, draft.labels) or ())):
            if each.label_selector is not None:
                _mind_nominated(draft, each.max_skew, context)
            continue
        honours = each.node_affinity_policy != "Ignore"
        if template.on_every_node and honours:
            # Each of a DaemonSet's pods has affinity to its one node, and so sees one domain.
            if (each.min_domains or 1) > 1:
                message = "rackfit cannot evaluate minDomains for a DaemonSet"
                context.unknown_rule(message, units)
            continue
        if not _sees_pods(context, units):
            continue
        among: list[Rule] = [*keyed, *(selected if honours else ())]
        among += [taints] if each.node_taints_policy == "Honor" else []
        draft.constraints.append(
            Spread(
                code.REASON_CODE_TOPOLOGY_SPREAD,
                f"its spread over {each.topology_key}",
                _key(each, context),
                Pods(labels, frozenset([template.namespace])),
                each.max_skew,
                tuple(among),
                each.min_domains or 1,
            )
        )


def _mind_nominated(draft: Draft, skew: int, context: Context) -> None:
    """The scheduler does count nominated pods for an empty selector, each on its own node."""
    namespace, priority = draft.template.namespace, draft.template.spec.priority or 0
    counts = Counter(
        place
        for place, pod in context.cluster.nominated()
        if (context.withheld or pod.namespace == namespace) and pod.priority >= priority
    )
    if crowded := [place for place, count in counts.items() if count >= skew]:
        message = "its spread has an empty selector, and it needs nodes that have nominated pods"
        context.unknown_rule(message, (draft.unit,), context.avoiding(crowded))


def _sees_pods(context: Context, units: Units) -> bool:
    """Pods that are not seen may be just what lets this one in."""
    if context.cluster.terms.usage_unknown:
        context.doubt(code.REASON_CODE_USAGE_UNKNOWN, _NO_PODS, units)
        return False
    if context.cluster.has_label(traits.UNLISTED_PODS):
        context.unknown_fact(_NOT_ALL_PODS, units)
        return False
    return not context.is_forbidden(objects.Pod)


def _key(rule: written.PodTerm | written.Spread, context: Context) -> str:
    key = rule.topology_key
    return traits.NAME if key == traits.HOSTNAME and not context.has_labels else key


def _keyed(
    rules: Sequence[written.PodTerm | written.Spread], reason: int, what: str, context: Context
) -> list[Labelled]:
    return [
        Labelled(reason, f"the label {key} that its {what} names", ((Requirement(key, EXISTS),),))
        for key in dict.fromkeys(_key(each, context) for each in rules)
    ]


def _turns_on_namespaces(term: written.PodTerm, context: Context) -> bool:
    selector = term.namespace_selector
    return (
        selector is not None
        and not context.is_listed(objects.Namespace)
        and any(each.key != NAMESPACE_NAME for each in selector.expressions())
    )


def _selected(term: written.PodTerm, draft: Draft, context: Context) -> Pods | None:
    if (labels := own_selector(term, draft.labels)) is None:
        return None
    if term.namespace_selector is None:
        return Pods(term_of(labels), frozenset(term.namespaces or [draft.template.namespace]))
    selector: Term = term_of(term.namespace_selector.expressions())
    names = set(term.namespaces)
    # The cluster does not know the labels that the file gives to namespaces.
    if selector and (applied := context.applied(objects.Namespace)):
        for name, each in applied.items():
            old = context.existing(objects.Namespace).get(name, each).metadata.labels
            if matches(selector, {**old, **each.metadata.labels, NAMESPACE_NAME: name}):
                names.add(name)
        selector += (Requirement(NAMESPACE_NAME, NOT_IN, frozenset(applied)),)
    return Pods(term_of(labels), frozenset(names), selector)
