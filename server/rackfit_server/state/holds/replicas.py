"""A reservation's kinds of replica, and which of them a real pod is."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rackfit_proto.rackfit.v1.reservation_pb2 import NodeRules
from rackfit_server.adapters.holds import read_rules
from rackfit_server.kubernetes.landing import RESERVATION_LABEL, UNIT_LABEL
from rackfit_server.model import traits
from rackfit_server.model.labels import NOT_IN, Labels, Requirement
from rackfit_server.model.nodes import Allocation
from rackfit_server.model.tiers import TIER

Label = tuple[str, str]


class Kin:
    """The real pods of one reservation."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.labels = defaultdict[str, set[Label]](set)
        """Those of each unit's held pods."""

    def standing_in(self, labels: Labels, stand_ins: Iterable[Label]) -> list[Label]:
        """Those that stand for labels of this pod. Another unit may have another hash."""
        if labels.get(RESERVATION_LABEL) != self.key:
            return []
        own = self.labels.get(labels.get(UNIT_LABEL, ""))
        return [each for each in stand_ins if each[0] in labels and (own is None or each in own)]


class Replica:
    """What the replicas of some of a reservation's holds have in common."""

    def __init__(self, kin: Kin, made: int, pod: Allocation, rules: NodeRules) -> None:
        self.kin, self.key, self.made, self.pod, self.rules = kin, kin.key, made, pod, rules
        self.scheduled = not rules.unscheduled
        self.holds: list[int] = []
        self.labelled = read_rules(rules.rules)
        against = {each for term in pod.repels for each in term.pods.labels}
        self.stand_ins = tuple(
            (key, value)
            for key, value in sorted(pod.labels.items())
            if value.startswith("new-") or Requirement(key, NOT_IN, frozenset([value])) in against
        )
        """The labels for which its pods may have other values.

        They stand for a hash or a uid, or name its group where any group may take the hold.
        """
        self.turns_on_objects = (
            any(term.pods.namespace_labels for term in pod.repels)
            or any(term.namespace_selector.requirements for term in rules.affinity)
            or any(label.startswith(TIER) for tie in rules.ties for label in tie.labels)
        )
        """Whether its constraints read namespaces' labels, or HyperNodes."""


class Kinds:
    """Of one unit's replicas. They differ where its pods' ordinals, groups or claims do."""

    def __init__(self, sizes: Counter[Replica]) -> None:
        shown = {each: _shown(each) for each in sizes}
        common = frozenset.intersection(*shown.values())
        self._by_marks: dict[frozenset[Label], list[Replica]] = {}
        for each, labels in shown.items():
            self._by_marks.setdefault(labels - common, []).append(each)
        self._marks = frozenset[Label]().union(*self._by_marks)
        self._all = [each for each, _ in sizes.most_common()]

    def likest(self, labels: Labels) -> Sequence[Replica]:
        """Those that a pod is one of. Where its labels do not say, all, commonest first."""
        return self._by_marks.get(self._marks.intersection(labels.items()), self._all)


def _shown(replica: Replica) -> frozenset[Label]:
    """Those of its labels that its real pods will have too."""
    return frozenset(
        (key, value)
        for key, value in replica.pod.labels.items()
        if key.startswith(traits.mounts("")) or not traits.is_trait(key)
    ).difference(replica.stand_ins)
