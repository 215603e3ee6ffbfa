"""What a bond's level means on one cluster."""

from collections.abc import Sequence
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_TOPOLOGY
from rackfit_server.adapters.domains import carrying
from rackfit_server.kubernetes.objects.topology import HyperNode, KaiTopology, Topology
from rackfit_server.manifests.context import Context, Units
from rackfit_server.manifests.topology.bonds import KAI, KUEUE, VOLCANO, Bond
from rackfit_server.manifests.unknowns import doubt_labels
from rackfit_server.model import traits
from rackfit_server.model.rules import IN_SERVICE, Rule
from rackfit_server.model.tiers import tree_of
from rackfit_server.model.topology import common_key, joined, parts_of, paths_to
from rackfit_server.words import listed

_Levels = tuple[str, ...]


class Meaning(NamedTuple):
    key: str
    rules: Sequence[Rule] = ()
    """What a hard bond needs of a node."""


def meaning_of(bond: Bond, earlier: Sequence[Bond], unit: int, context: Context) -> Meaning | None:
    """None where it binds nothing, or is doubted or refused. `earlier` are its template's."""
    if bond.source == VOLCANO:
        return _tier(bond, (unit,), context)
    if not context.has_labels:
        if bond.level == traits.HOSTNAME:
            return Meaning(traits.NAME)
        if bond.hard:
            doubt_labels(context, unit)
        return None
    # Exclusive topology works through pod affinity, which knows of no path.
    declared = [] if bond.exclusive else _declared(bond, (unit,), context)
    usable = [levels for levels in declared if bond.level in levels]
    usable = [each for each in usable if context.cluster.has_label(joined(*each))] or usable
    paths = paths_to(bond.level, usable)
    key = common_key(paths)
    if not bond.hard:
        return Meaning(key)
    if declared and not usable and not context.cluster.terms.topology_levels:
        known = listed(list(dict.fromkeys(label for levels in declared for label in levels)))
        message = f"{bond.level} is not a level of its Topology (the levels: {known})"
        context.refuse(REASON_CODE_TOPOLOGY, message, (unit,))
    if any(_splits(path, key, context) for path in paths):
        message = f"it turns on which Topology its queue uses, as they differ above {bond.level}"
        context.unknown_fact(message, (unit,))
    if bond.source != KUEUE:
        return Meaning(key, [carrying(key)])
    for outer in earlier:
        if outer.source == KUEUE and usable and all(_is_above(bond, outer, ls) for ls in usable):
            message = f"its slices' level {bond.level} is above {outer.level}, which holds them"
            context.refuse(REASON_CODE_TOPOLOGY, message, (unit,))
    whole = [carrying(joined(*levels)) for levels in usable] or [carrying(key)]
    every_level = whole[0]._replace(terms=tuple(rule.terms[0] for rule in whole))
    return Meaning(key, [every_level, IN_SERVICE])


def _declared(bond: Bond, units: Units, context: Context) -> list[_Levels]:
    if own := context.cluster.terms.topology_levels:
        return [own]
    kinds = (KaiTopology, Topology) if bond.source == KAI else (Topology,)
    found = [each for kind in kinds for each in context.all(kind)]
    named = [each.levels for each in found if bond.topology in ("", each.metadata.name)]
    if bond.hard and not named:
        if context.is_forbidden(kinds[0]):
            context.unseen(kinds[0], "the levels of its Topology", units)
        elif found and context.is_listed(kinds[0]):
            message = f"it needs Topology {bond.topology[:80]!r}, which does not exist"
            context.refuse(REASON_CODE_TOPOLOGY, message, units)
    return named[:1] if bond.topology else named


def _splits(path: _Levels, key: str, context: Context) -> bool:
    """Whether the path tells apart some nodes that are in one domain of the key."""
    kept = [path.index(label) for label in parts_of(key)]
    if len(kept) == len(path):
        return False
    values = [each.split("/") for each in context.cluster.values(joined(*path))]
    return len({tuple(each[place] for place in kept) for each in values}) < len(values)


def _is_above(inner: Bond, outer: Bond, levels: _Levels) -> bool:
    return outer.level in levels and levels.index(inner.level) < levels.index(outer.level)


def _tier(bond: Bond, units: Units, context: Context) -> Meaning | None:
    known = context.existing(HyperNode)
    if applied := context.applied(HyperNode):
        known = {**known, **applied}
    if not known:
        if bond.hard and context.is_listed(HyperNode):
            message = "it turns on Volcano's HyperNodes, and the cluster has none yet"
            context.unknown_fact(message, units)
        elif bond.hard:
            context.unseen(HyperNode, "Volcano's HyperNodes", units)
        return None
    tree = tree_of(known)
    if (key := tree.key(bond.level)) is None:
        if bond.hard:
            context.refuse(REASON_CODE_TOPOLOGY, f"there is no {bond.level[:100]}", units)
        return None
    # Above its highest tier, Volcano has one more that holds every node.
    return Meaning(key, [carrying(key)]) if key.number <= tree.top else None
