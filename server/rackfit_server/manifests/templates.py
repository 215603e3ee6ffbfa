"""A pod template, with what its controller adds: a count, labels and claims."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from rackfit_common.errors import InvalidRequestError
from rackfit_server.kubernetes import annotations
from rackfit_server.kubernetes.documents import field
from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.meta import Metadata
from rackfit_server.kubernetes.objects.pods import PodSpec, PodTemplate
from rackfit_server.manifests.topology.bonds import Bond, Reader

PerPod = Callable[[int, int], str]
"""From the number of a pod's group, and its number in the group."""

_QUEUE = "kueue.x-k8s.io/queue-name"
_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")


class Template(NamedTuple):
    """`groups` groups of `size` pods."""

    name: str
    """Such as "Job/train" or "JobSet/train/workers"."""
    place: str
    """What errors call its object."""
    path: str
    """Where it is in its object. Empty for a Pod."""
    namespace: str
    spec: PodSpec
    labels: Mapping[str, str]
    unknown_rules: tuple[str, ...]
    """Hard rules of something other than kube-scheduler."""
    groups: int = 1
    size: int = 1
    scales: Literal["groups", "size", ""] = ""
    """The one that is the number of pods, if the file can set that."""
    on_every_node: bool = False
    varying: Mapping[str, PerPod] = {}
    """The labels that differ between its pods."""
    pod_name: PerPod | None = None
    claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    """Each gives each pod a claim, named after it and `pod_name`."""
    made_claims: tuple[PersistentVolumeClaim, ...] = ()
    """Those that `spec` names and the controller creates."""
    added_containers: tuple[str, ...] = ()
    """Those that the controller adds, whose resources the file does not give."""
    creates: Mapping[str, int] = {}
    """Objects other than pods and claims, as a quota counts them after "count/"."""
    companions: Mapping[str, int] = {}
    """For each such resource that it uses, how many the file has in its namespace."""
    waits_for: frozenset[tuple[str, str]] = frozenset()
    """The resources and names of those that its pods surely cannot start without."""
    after: frozenset[str] = frozenset()
    """The names of the templates whose pods end before these start."""
    notes: tuple[str, ...] = ()
    card_rules: Mapping[str, str] = {}
    """Its annotations for HAMi."""
    bonds: tuple[Bond, ...] = ()
    """The domains that its pods must be in, or would rather be."""
    stored: bool = False
    """Whether it is a pod of the cluster's, which has been admitted and charged to its quotas."""
    train_job: Any = None
    """The TrainJob that this stands in for, until its runtime is known."""
    runtime_job: tuple[int, str] | None = None
    """Where a runtime gave it: its TrainJob's unit, and the job's name."""

    @property
    def pods(self) -> int:
        return self.groups * self.size

    @property
    def claims(self) -> int:
        """How many each pod mounts."""
        mounted = [v for v in self.spec.volumes if v.persistent_volume_claim or v.ephemeral]
        return len(self.claim_templates) + len(mounted)

    @property
    def mounted(self) -> set[str]:
        """The names of the volumes that its containers mount."""
        return {mount.name for each in self.spec.all_containers for mount in each.volume_mounts}

    def within(self, origin: Any) -> Any:
        """What its object, as parsed, has at its path."""
        for index, key in _STEP.findall(self.path):
            origin = field(origin, key) if key else origin and origin[int(index)]
        return origin

    def scaled(self, pods: int) -> "Template":
        return self._replace(size=pods) if self.scales == "size" else self._replace(groups=pods)


class Owner(NamedTuple):
    """An object of the file that makes pods."""

    kind: str
    name: str
    namespace: str
    place: str
    metadata: Metadata
    serial: int = 0
    """Tells apart objects that have only a generateName."""
    api_version: str = ""

    @property
    def unique(self) -> str:
        """Stands for a hash or a uid, which no running pod has."""
        return f"new-{self.kind}-{self.name}"

    @property
    def topology(self) -> Reader:
        scope = f"{self.serial} {self.namespace}/{self.kind}/{self.name}"
        return Reader(self.kind, scope, self.place, self.metadata.annotations)

    def template(
        self,
        path: str,
        pod: PodTemplate,
        labels: Mapping[str, str],
        part: str = "",
        unknown_rules: tuple[str, ...] = (),
        **fields: Any,
    ) -> Template:
        """`labels` are those that the controller adds."""
        reader = self.topology
        fields["bonds"] = (*reader.bonds(part, pod, self.namespace), *fields.get("bonds", ()))
        fields["notes"] = (*reader.notes(f"{self.kind}/{self.name}"), *fields.get("notes", ()))
        if queue := self.metadata.labels.get(_QUEUE):
            fields["notes"] += (f"the quota of Kueue's queue {queue} was not checked",)
        return Template(
            f"{self.kind}/{self.name}/{part}" if part else f"{self.kind}/{self.name}",
            self.place,
            path,
            self.namespace,
            pod.spec,
            {**pod.metadata.labels, **labels},
            (*hard_rules(self.metadata, pod.metadata), *unknown_rules),
            card_rules={k: v for k, v in pod.metadata.annotations.items() if k in annotations.HAMI},
            **fields,
        )

    def fault(self, path: str, cause: str) -> InvalidRequestError:
        return InvalidRequestError.at(f"{self.place}: {path}", cause)


def hard_rules(*metadata: Metadata) -> tuple[str, ...]:
    return tuple(
        f"the annotation {key}"
        for each in metadata
        for key, value in each.annotations.items()
        if value and key in annotations.HARD_RULES
    )


def group_number(first: int = 0) -> PerPod:
    return lambda group, _: str(first + group)


def pod_number(first: int = 0) -> PerPod:
    return lambda _, index: str(first + index)
