"""Which pods a plan may lift, and which others must go with each."""

from collections.abc import Collection, Hashable, Iterable, Iterator

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.model import traits
from rackfit_server.model.labels import EXISTS, Requirement
from rackfit_server.model.rules import Labelled
from rackfit_server.model.workloads import Doubt
from rackfit_server.plans.baseline import COMES_BACK, Baseline, Spot
from rackfit_server.plans.budgets import Budgets
from rackfit_server.plans.gangs import running_members
from rackfit_server.plans.lifting import frees_unknown_devices

Bar = tuple[int, str]
"""Why a pod must stay: a ReasonCode, and its words."""
Party = frozenset[Spot]
"""A pod, or a whole gang."""

_UNKNOWN_DEVICES = Doubt(
    code.REASON_CODE_RULE_UNKNOWN,
    "it may help to move pods of which rackfit cannot tell what devices they would free",
)
_WITH_CLAIMABLE = Labelled(
    code.REASON_CODE_RESOURCE_CLAIM, "", ((Requirement(traits.CLAIMABLE, EXISTS),),)
)


class Movers:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self.budgets = baseline, Budgets(baseline)
        self._barred: dict[Spot, Bar] = {}
        self.doubts: dict[Doubt, None] = {}
        """Why lifting some of those asked about may free more than is reckoned."""
        self._parties: dict[Spot, Party] = {}

    def party(self, spot: Spot) -> Party:
        """Empty if it must stay."""
        if spot not in self._parties:
            gang = self._gang(spot)
            own = {each: bar for each in gang if (bar := self._bar(each))}
            shared: Bar | None = None
            if own:
                shared = code.REASON_CODE_GANG, "it is in a gang with a pod that must stay"
            elif exceeded := self.budgets.exceeded(gang):
                shared = code.REASON_CODE_DISRUPTION_BUDGET, f"it is in a gang, and {exceeded[0]}"
            for each in gang:
                self._parties[each] = Party() if shared else gang
                if shared:
                    self._barred[each] = own.get(each, shared)
                elif self._frees_unknown_devices(each):
                    self.doubts[_UNKNOWN_DEVICES] = None
        return self._parties[spot]

    def why_it_stays(self, spot: Spot) -> Bar | None:
        """One that may go alone is held back if its budget cannot spare all its node's pods."""
        if not self.party(spot):
            return self._barred[spot]
        tight = self.budgets.exceeded(self._baseline.spots([spot.place]))
        if tight and self.budgets.guards(spot):
            return code.REASON_CODE_DISRUPTION_BUDGET, tight[0]
        return None

    def kind(self, spot: Spot) -> Hashable:
        """Equal for pods that a plan could exchange."""
        pod = self._baseline.pod(spot)
        return spot.place, self._baseline.alike(spot), pod.grants, pod.claimed

    def distinct(self, spots: Iterable[Spot], taken: Collection[Spot]) -> Iterator[Party]:
        """The parties of those that may go, less any that is just like one before it."""
        seen = set[Hashable]()
        for spot in spots:
            if spot not in taken and (party := self.party(spot)):
                kind = party if len(party) > 1 else self.kind(spot)
                if kind not in seen:
                    seen.add(kind)
                    yield party

    def _gang(self, spot: Spot) -> Party:
        pod = self._baseline.pod(spot)
        if not (gang := pod.labels.get(traits.GANG)) or pod.terminating:
            return Party([spot])
        members = running_members(self._baseline.supply, pod.namespace, gang)
        return Party(self._baseline.spots_of(members))

    def _bar(self, spot: Spot) -> Bar | None:
        pod, rules = self._baseline.pod(spot), self._baseline.rules(spot)
        if self._baseline.stays(spot):
            return code.REASON_CODE_NO_PLAN, "it is a DaemonSet's pod or a static one"
        if not pod.owner:
            return code.REASON_CODE_NO_CONTROLLER, "it has no controller"
        if pod.terminating:
            return code.REASON_CODE_NO_PLAN, "it is terminating, and holds its room until it ends"
        if rules.made_with_node:
            return code.REASON_CODE_NO_PLAN, COMES_BACK
        if rules.pinned_by:
            return code.REASON_CODE_NO_PLAN, f"its annotation {rules.pinned_by} forbids eviction"
        refusal = self.budgets.refusal(spot)
        return (code.REASON_CODE_DISRUPTION_BUDGET, refusal) if refusal else None

    def doubt_claims(self) -> None:
        """For a group that claims' devices could serve. Bounds pass over pods that free none."""
        spots = self._baseline.spots(self._baseline.supply.select([_WITH_CLAIMABLE]))
        if any(map(self.party, filter(self._frees_unknown_devices, spots))):
            self.doubts[_UNKNOWN_DEVICES] = None

    def _frees_unknown_devices(self, spot: Spot) -> bool:
        pod, rules = self._baseline.pod(spot), self._baseline.rules(spot)
        unlisted = bool(rules.spec.resource_claims) and not pod.claimed
        return unlisted or frees_unknown_devices(self._baseline.nodes[spot.place], pod)
