"""Kubernetes' own kinds that make pods."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from rackfit_server.kubernetes.objects import Object, PersistentVolumeClaim
from rackfit_server.kubernetes.objects.jobs import JobSpec, JobTemplate
from rackfit_server.kubernetes.objects.meta import Count, Part
from rackfit_server.kubernetes.objects.pods import PodSpec, PodTemplate, Toleration
from rackfit_server.manifests.templates import Owner, PerPod, Template, pod_number

POD_NAME, POD_INDEX = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"
REVISION = "controller-revision-hash"
JOB_NAMES = ("job-name", "batch.kubernetes.io/job-name")
JOB_UIDS = ("controller-uid", "batch.kubernetes.io/controller-uid")

_REVISIONS = {"controllerrevisions.apps": 1}
_INDEXED = {"batch.kubernetes.io/job-completion-index": pod_number}


def _tolerate(effect: str, *conditions: str) -> tuple[Toleration, ...]:
    return tuple(Toleration(f"node.kubernetes.io/{c}", "Exists", "", effect) for c in conditions)


_DAEMONS_TOLERATE = (
    *_tolerate("NoExecute", "not-ready", "unreachable"),
    *_tolerate("NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
)


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()


class SetSpec(Part, frozen=True):
    template: PodTemplate = PodTemplate()
    replicas: Count = 1


class ReplicaSet(Object, frozen=True):
    spec: SetSpec = SetSpec()


class Ordinals(Part, frozen=True):
    start: Count = 0


class StatefulSetSpec(SetSpec, frozen=True):
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class StatefulSet(Object, frozen=True):
    spec: StatefulSetSpec = StatefulSetSpec()


class DaemonSetSpec(Part, frozen=True):
    template: PodTemplate = PodTemplate()


class DaemonSet(Object, frozen=True):
    spec: DaemonSetSpec = DaemonSetSpec()


class Job(Object, frozen=True):
    spec: JobSpec = JobSpec()


class CronJobSpec(Part, frozen=True):
    job_template: JobTemplate = JobTemplate()


class CronJob(Object, frozen=True):
    spec: CronJobSpec = CronJobSpec()


def pod(item: Pod, owner: Owner) -> Iterator[Template]:
    yield owner.template("", PodTemplate(item.metadata, item.spec), {})


def replica_set(item: ReplicaSet, owner: Owner) -> Iterator[Template]:
    yield _replicated(item.spec, owner, {})


def deployment(item: ReplicaSet, owner: Owner) -> Iterator[Template]:
    labels = {"pod-template-hash": owner.unique}
    yield _replicated(item.spec, owner, labels, creates={"replicasets.apps": 1})


def stateful_set(item: StatefulSet, owner: Owner) -> Iterator[Template]:
    start = item.spec.ordinals.start

    def name(_group: int, index: int) -> str:
        return f"{owner.name}-{start + index}"

    yield _replicated(
        item.spec,
        owner,
        {REVISION: owner.unique},
        varying={POD_NAME: name, POD_INDEX: lambda _, index: str(start + index)},
        pod_name=name,
        creates=_REVISIONS,
        claim_templates=item.spec.volume_claim_templates,
    )


def daemon_set(item: DaemonSet, owner: Owner) -> Iterator[Template]:
    template = item.spec.template
    tolerations = template.spec.tolerations + _DAEMONS_TOLERATE
    if template.spec.host_network:
        tolerations += _tolerate("NoSchedule", "network-unavailable")
    yield owner.template(
        "spec.template",
        replace(template, spec=replace(template.spec, tolerations=tolerations)),
        {REVISION: owner.unique, "pod-template-generation": "1"},
        on_every_node=True,
        creates=_REVISIONS,
    )


def job(item: Job, owner: Owner) -> Iterator[Template]:
    yield _job(item.spec, owner, "spec.template", owner.name)


def cron_job(item: CronJob, owner: Owner) -> Iterator[Template]:
    spec, path = item.spec.job_template.spec, "spec.jobTemplate.spec.template"
    yield _job(spec, owner, path, owner.unique)._replace(creates={"jobs.batch": 1})


def job_size(spec: JobSpec) -> int:
    """How many of its pods run at once."""
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    return parallelism if spec.completions is None else min(parallelism, spec.completions)


def job_indexes(mode: str) -> dict[str, PerPod]:
    return dict(_INDEXED) if mode == "Indexed" else {}


def _job(spec: JobSpec, owner: Owner, path: str, name: str) -> Template:
    labels = dict.fromkeys(JOB_NAMES, name) | dict.fromkeys(JOB_UIDS, owner.unique)
    return owner.template(
        path,
        spec.template,
        {} if spec.manual_selector else labels | spec.template.metadata.labels,
        size=job_size(spec),
        scales="size",
        varying=job_indexes(spec.completion_mode),
    )


def _replicated(spec: SetSpec, owner: Owner, labels: dict[str, str], **fields: Any) -> Template:
    return owner.template(
        "spec.template", spec.template, labels, size=spec.replicas, scales="size", **fields
    )
