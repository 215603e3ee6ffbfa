"""What is needed to place a pod again, and what limits its eviction."""

from typing import Annotated

from rackfit_server.kubernetes.objects.meta import Count, Int32, Object, Part, Selector, one_of
from rackfit_server.kubernetes.objects.pods import PodSpec


class BudgetSpec(Part, frozen=True):
    selector: Selector | None = None
    unhealthy_pod_eviction_policy: Annotated[str, one_of("IfHealthyBudget", "AlwaysAllow")] = ""

    unread = ("minAvailable", "maxUnavailable")


class BudgetStatus(Part, frozen=True):
    disruptions_allowed: Int32 | None = None
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0


class PodDisruptionBudget(Object, frozen=True):
    path = "apis/policy/v1/poddisruptionbudgets"
    namespaced = True
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class PodRules(Object, frozen=True):
    """rackfit's own kind: what pods that are scheduled alike have in common."""

    spec: PodSpec = PodSpec()
    pinned_by: str = ""
    """The annotation that forbids evicting them."""
    static: bool = False
    made_with_node: bool | None = False
    """Whether their controller names their node, as a template's `nodeName` does. None where a
    dump left out what tells."""


GANG_POLICIES = ("waiting-and-running", "only-waiting", "once-satisfied", "whole")
"""How a gang's minimum is met. The first three are Koordinator's: pods that have a node count
towards it, or do not, or one of them meets it. Under the last they count, and so do those that
have finished or are yet to be made."""


class PendingPod(Object, frozen=True):
    """rackfit's own kind: a pod that has no node."""

    namespaced = True
    rules: str = ""
    """The name of its PodRules."""
    pod_labels: dict[str, str] = {}
    claims: tuple[str, ...] = ()
    gang: str = ""
    gang_minimum: Count | None = None
    """How many of the gang must have a place for any to start. None where the pod does not say."""
    gang_policy: Annotated[str, one_of(*GANG_POLICIES)] = "waiting-and-running"
    nominated_node: str = ""


OWN_KINDS: tuple[type[Object], ...] = (PodRules, PendingPod)
"""A source derives these from pods. No API server lists them."""
