"""Kubernetes' own kinds that make pods."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.jobs import JobSpec, JobTemplate
from rackfit_server.kubernetes.objects.meta import Count, Part
from rackfit_server.kubernetes.objects.pods import (
    ClaimSource,
    PodSpec,
    PodTemplate,
    Toleration,
    Volume,
)
from rackfit_server.manifests.templates import Owner, PerPod, Template, pod_number

POD_NAME, POD_INDEX = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"
REVISION = "controller-revision-hash"
JOB_NAMES = ("job-name", "batch.kubernetes.io/job-name")
JOB_UIDS = ("controller-uid", "batch.kubernetes.io/controller-uid")

_REVISIONS = {"controllerrevisions.apps": 1}


def _tolerate(effect: str, *conditions: str) -> tuple[Toleration, ...]:
    return tuple(Toleration(f"node.kubernetes.io/{c}", "Exists", "", effect) for c in conditions)


WAITED_OUT = _tolerate("NoExecute", "not-ready", "unreachable")
_DAEMONS_TOLERATE = WAITED_OUT + _tolerate(
    "NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"
)


class SetSpec(Part, frozen=True):
    template: PodTemplate = PodTemplate()
    replicas: Count = 1


class Ordinals(Part, frozen=True):
    start: Count = 0


class StatefulSetSpec(SetSpec, frozen=True):
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class DaemonSetSpec(Part, frozen=True):
    template: PodTemplate = PodTemplate()


class CronJobSpec(Part, frozen=True):
    job_template: JobTemplate = JobTemplate()


def pod(spec: PodSpec, owner: Owner) -> Iterator[Template]:
    yield owner.template("", PodTemplate(owner.metadata, spec), {})


def replica_set(
    spec: SetSpec, owner: Owner, labels: Mapping[str, str] = {}, **fields: Any
) -> Iterator[Template]:
    yield owner.template(
        "spec.template", spec.template, labels, size=spec.replicas, scales="size", **fields
    )


def deployment(spec: SetSpec, owner: Owner) -> Iterator[Template]:
    labels = {"pod-template-hash": owner.unique}
    return replica_set(spec, owner, labels, creates={"replicasets.apps": 1})


def stateful_set(spec: StatefulSetSpec, owner: Owner) -> Iterator[Template]:
    start = spec.ordinals.start

    def name(_group: int, index: int) -> str:
        return f"{owner.name}-{start + index}"

    return replica_set(
        spec,
        owner,
        {REVISION: owner.unique},
        varying={POD_NAME: name, POD_INDEX: pod_number(start)},
        pod_name=name,
        creates=_REVISIONS,
        claim_templates=spec.volume_claim_templates,
    )


def daemon_set(spec: DaemonSetSpec, owner: Owner) -> Iterator[Template]:
    template = spec.template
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


def job(spec: JobSpec, owner: Owner) -> Iterator[Template]:
    yield _job(spec, owner, "spec.template", owner.name)


def cron_job(spec: CronJobSpec, owner: Owner) -> Iterator[Template]:
    path = "spec.jobTemplate.spec.template"
    yield _job(spec.job_template.spec, owner, path, owner.unique)._replace(
        creates={"jobs.batch": 1}
    )


def with_claims(spec: PodSpec, claims: Iterable[str]) -> PodSpec:
    more = (Volume(f"claim.{n}", None, ClaimSource(name)) for n, name in enumerate(claims))
    return replace(spec, volumes=(*spec.volumes, *more))


def job_size(spec: JobSpec) -> int:
    """How many of its pods run at once."""
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    return parallelism if spec.completions is None else min(parallelism, spec.completions)


def job_indexes(mode: str) -> dict[str, PerPod]:
    return {"batch.kubernetes.io/job-completion-index": pod_number()} if mode == "Indexed" else {}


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
