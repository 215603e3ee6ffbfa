"""kubectl commands that carry out a plan.

kubectl cannot send a pod to a node. So all the nodes that a plan counts on are cordoned, and each
is opened only for the pod that is meant for it. That pod then goes there, or to a node that the
plan does not need.
"""

import json
import shlex
from collections.abc import Collection, Iterable
from urllib.parse import quote

from rackfit_server.manifests.node_rules import toleration_of
from rackfit_server.model import traits
from rackfit_server.model.nodes import CORDON
from rackfit_server.model.rules import Tolerating
from rackfit_server.plans.baseline import Baseline, Spot, owner_kind
from rackfit_server.plans.replacements import own_labels
from rackfit_server.plans.steps import Steps
from rackfit_server.words import listed

_WAIT = "--timeout=10m"
_PASSES_CORDONS = "a cordon is tolerated, so the scheduler may choose any node, even the same one"


def notes_on_steering(baseline: Baseline, moved: Iterable[Spot]) -> list[str]:
    def passes_cordons(spot: Spot) -> bool:
        given = baseline.rules(spot).spec.tolerations
        return Tolerating(tuple(map(toleration_of, given))).covers(CORDON)

    names = sorted(baseline.key(spot) for spot in moved if passes_cordons(spot))
    return [f"{listed(names)}: {_PASSES_CORDONS}"] if names else []


class Script:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._lines: list[str] = []
        self._cordoned: set[int] = set()
        self._wanted: set[int] = set()
        """Cordons wait for the next other command, so one that is undone first is never printed."""

    def lines(self) -> list[str]:
        self._settle_cordons()
        return self._lines

    def drain(self, places: Collection[int], flags: Iterable[str]) -> None:
        self._kubectl("drain", *self._names(places), "--ignore-daemonsets", *flags)

    def cordon(self, places: Iterable[int]) -> None:
        """A node that was cordoned to begin with is left as it is."""
        nodes = self._baseline.nodes
        self._wanted.update(
            at for at in places if nodes[at].label(traits.OUT_OF_SERVICE) != traits.CORDONED
        )

    def carry_out(self, steps: Steps, dropped: Collection[Spot], needed: Collection[int]) -> None:
        """`needed` are further nodes to keep clear. What it cordons, it opens again."""
        fenced = {*needed, *steps.moves.values()}
        self.cordon(fenced)
        for spot, to in steps.in_turn.items():
            # A replacement for one that is dropped would wait for the first room that opens.
            self._evict([each for each in (*dropped, spot) if each.place == to])
            dropped = [each for each in dropped if each.place != to]
            self._wanted.discard(to)
            if spot.place != to:
                self._evict([spot])
            self._await_replacement(spot)
            self.cordon([to])
        self._evict([*steps.together, *dropped])
        if steps.together:
            self._wanted -= set(steps.together.values())
            for spot in steps.together:
                self._await_replacement(spot)
        self._wanted -= fenced

    def _evict(self, spots: Collection[Spot]) -> None:
        """Through the eviction API, which honours budgets as `kubectl delete` does not."""
        pods = list(map(self._baseline.pod, spots))
        for pod in pods:
            named = {"name": pod.name, "namespace": pod.namespace}
            body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": named})
            namespace, name = quote(pod.namespace, safe=""), quote(pod.name, safe="")
            path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
            create = shlex.join(["kubectl", "create", "--raw", path, "-f", "-"])
            self.lines().append(f"{shlex.join(['printf', '%s', body])} | {create}")
        for spot, pod in zip(spots, pods, strict=True):
            # By its node too, since a StatefulSet's next pod has the same name.
            fields = (
                f"metadata.name={pod.name},spec.nodeName={self._baseline.nodes[spot.place].name}"
            )
            self._wait("delete", pod.namespace, "pods", f"--field-selector={fields}")

    def _await_replacement(self, spot: Spot) -> None:
        pod = self._baseline.pod(spot)
        labels = ",".join(f"{k}={v}" for k, v in sorted(own_labels(pod).items()))
        if owner_kind(pod) == "StatefulSet":
            self._wait("create", pod.namespace, f"pod/{pod.name}")
            self._wait("condition=PodScheduled", pod.namespace, f"pod/{pod.name}")
        elif labels:
            for event in "create", "condition=PodScheduled":
                self._wait(event, pod.namespace, "pods", f"--selector={labels}")

    def _wait(self, event: str, namespace: str, *what: str) -> None:
        self._kubectl("wait", f"--for={event}", f"--namespace={namespace}", *what, _WAIT)

    def _names(self, places: Iterable[int]) -> list[str]:
        names = sorted(self._baseline.nodes[place].name for place in places)
        # Otherwise such a name would be read as a flag.
        return [f"node/{name}" for name in names] if names[0] < "0" else names

    def _kubectl(self, *words: str) -> None:
        self.lines().append(shlex.join(["kubectl", *words]))

    def _settle_cordons(self) -> None:
        old, new = self._cordoned, self._wanted
        for verb, places in ("cordon", new - old), ("uncordon", old - new):
            if places:
                self._lines.append(shlex.join(["kubectl", verb, *self._names(places)]))
        self._cordoned = set(new)
