"""Kubeflow's TrainJob, which is a JobSet made from a runtime."""

from collections.abc import Iterator
from functools import reduce
from typing import Annotated, NamedTuple

from msgspec.structs import replace

from rackfit_server.kubernetes.objects import ClusterTrainingRuntime, TrainingRuntime
from rackfit_server.kubernetes.objects.jobs import JobSetTemplate, ReplicatedJob, RuntimeSpec
from rackfit_server.kubernetes.objects.meta import Count, Metadata, Part, one_of
from rackfit_server.kubernetes.objects.pods import (
    Affinity,
    Container,
    Named,
    PodSpec,
    PodTemplate,
    Requirements,
)
from rackfit_server.manifests.kinds.jobset import job_set
from rackfit_server.manifests.templates import Owner, Template
from rackfit_server.manifests.topology.bonds import check_kueue, volcano_bonds

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The container that trains, and under MPI its job."""


class RuntimeReference(Part, frozen=True):
    name: str = ""
    kind: Annotated[str, one_of("ClusterTrainingRuntime", "TrainingRuntime")] = ""


class Trainer(Part, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Requirements = Requirements()


class RuntimeSpecPatch(Part, frozen=True):
    template: JobSetTemplate = JobSetTemplate()


class RuntimePatch(Part, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class TemplateOverride(PodTemplate, frozen=True):
    target_jobs: tuple[Named, ...] = ()


class SpecOverride(PodSpec, frozen=True):
    target_jobs: tuple[Named, ...] = ()


class TrainJobSpec(Part, frozen=True):
    runtime_ref: RuntimeReference = RuntimeReference()
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    # What earlier releases have in place of patches.
    pod_template_overrides: tuple[TemplateOverride, ...] = ()
    pod_spec_overrides: tuple[SpecOverride, ...] = ()
    annotations: dict[str, str] = {}


class Waiting(NamedTuple):
    """A TrainJob, and the runtime that it needs."""

    spec: TrainJobSpec
    owner: Owner
    kind: type[TrainingRuntime | ClusterTrainingRuntime]
    key: str


def train_job(spec: TrainJobSpec, owner: Owner) -> Iterator[Template]:
    """A stand-in that has what the job itself says of its nodes."""
    reference, trainer = spec.runtime_ref, spec.trainer
    if not reference.name:
        raise owner.fault("spec.runtimeRef.name", "a TrainJob needs it")
    waiting = Waiting(spec, owner, ClusterTrainingRuntime, reference.name)
    if reference.kind == "TrainingRuntime":
        waiting = waiting._replace(kind=TrainingRuntime, key=f"{owner.namespace}/{reference.name}")
    nodes = PodSpec(containers=(Container(_NODE, resources=trainer.resources_per_node),))
    yield owner.template(
        "spec.trainer",
        PodTemplate(spec=nodes),
        {},
        size=1 if trainer.num_nodes is None else trainer.num_nodes,
        scales="" if trainer.num_nodes is None else "size",
        train_job=waiting,
    )


def expand(stand_in: Template, runtime: RuntimeSpec) -> list[Template]:
    """The job's templates, with that of its nodes first."""
    waiting: Waiting = stand_in.train_job
    spec, owner = waiting.spec, waiting.owner
    trainer = Trainer(
        stand_in.size if stand_in.scales else None, stand_in.spec.containers[0].resources
    )
    patches = list(_patches(spec))
    jobs = [
        _sized(_patched(job, patches), runtime, trainer)
        for job in runtime.template.spec.replicated_jobs
    ]
    place = f"{owner.place}, on {waiting.kind.__name__} {waiting.key!r}"
    of_set = (
        runtime.template.metadata,
        Metadata(annotations=spec.annotations),
        *(patch.training_runtime_spec.template.metadata for patch in spec.runtime_patches),
    )
    of_runtime = owner._replace(place=place, metadata=reduce(_merged, of_set, owner.metadata))
    patched = replace(runtime.template.spec, replicated_jobs=tuple(jobs))
    templates = list(job_set(patched, of_runtime, "spec.template.spec"))
    if not templates:
        raise of_runtime.fault("spec.template.spec.replicatedJobs", "the runtime has no jobs")
    check_kueue(place, [(each.bonds, each.groups, each.size) for each in templates])
    bonds = volcano_bonds(runtime.pod_group_policy.volcano.network_topology, owner.topology.scope)
    main = max(range(len(jobs)), key=lambda n: (jobs[n].name == _NODE, _step(jobs[n]) == "trainer"))
    first = templates.pop(main)
    first = first._replace(
        creates={**first.creates, **stand_in.creates}, companions=stand_in.companions
    )
    return [each._replace(bonds=(*bonds, *each.bonds)) for each in (first, *templates)]


def _step(job: ReplicatedJob) -> str:
    return job.template.metadata.labels.get(_STEP, "")


def _sized(job: ReplicatedJob, runtime: RuntimeSpec, trainer: Trainer) -> ReplicatedJob:
    policy, spec = runtime.ml_policy, job.template.spec
    mpi, trains = policy and policy.mpi, _step(job) == "trainer"
    beside_launcher = bool(mpi and mpi.run_launcher_as_node and job.name == _NODE)
    count = 1 if spec.parallelism is None else spec.parallelism
    if trains and policy:
        count = policy.num_nodes
    if trainer.num_nodes is not None and (job.name == _NODE if mpi else trains):
        count = max(trainer.num_nodes - 1, 1) if beside_launcher else trainer.num_nodes
    pod = spec.template
    if (trains and policy) or beside_launcher:
        containers = tuple(
            _given(each, trainer.resources_per_node) if each.name == _NODE else each
            for each in pod.spec.containers
        )
        pod = replace(pod, spec=replace(pod.spec, containers=containers))
    spec = replace(spec, template=pod, parallelism=count, completions=count)
    replicas = 1 if _step(job) else job.replicas
    return replace(job, replicas=replicas, template=replace(job.template, spec=spec))


def _given(container: Container, more: Requirements) -> Container:
    own = container.resources
    return replace(
        container, resources=Requirements(own.requests | more.requests, own.limits | more.limits)
    )


def _patches(spec: TrainJobSpec) -> Iterator[tuple[str, Metadata, PodTemplate]]:
    """Each with the name of its job, and the job's own metadata."""
    for old in spec.pod_spec_overrides:
        yield from ((job.name, Metadata(), PodTemplate(spec=old)) for job in old.target_jobs)
    for override in spec.pod_template_overrides:
        yield from ((job.name, Metadata(), override) for job in override.target_jobs)
    for patch in spec.runtime_patches:
        for job in patch.training_runtime_spec.template.spec.replicated_jobs:
            yield job.name, job.template.metadata, job.template.spec.template


def _patched(job: ReplicatedJob, patches: list[tuple[str, Metadata, PodTemplate]]) -> ReplicatedJob:
    metadata, pod = job.template.metadata, job.template.spec.template
    for name, of_job, patch in patches:
        if name == job.name:
            metadata = _merged(metadata, of_job)
            pod = PodTemplate(_merged(pod.metadata, patch.metadata), _spec(pod.spec, patch.spec))
    spec = replace(job.template.spec, template=pod)
    return replace(job, template=replace(job.template, metadata=metadata, spec=spec))


def _merged(old: Metadata, new: Metadata) -> Metadata:
    return Metadata(labels=old.labels | new.labels, annotations=old.annotations | new.annotations)


def _spec(old: PodSpec, new: PodSpec) -> PodSpec:
    """As a strategic merge does it: mappings and named lists merge, and other lists replace."""
    mounts = {each.name: each.volume_mounts for each in new.all_containers}

    def mounting(each: Container) -> Container:
        return replace(each, volume_mounts=each.volume_mounts + mounts.get(each.name, ()))

    was, now = old.affinity, new.affinity
    return replace(
        old.with_containers(mounting),
        node_selector=old.node_selector | new.node_selector,
        affinity=Affinity(
            now.node_affinity if now.node_affinity.required else was.node_affinity,
            now.pod_affinity if now.pod_affinity.required else was.pod_affinity,
            now.pod_anti_affinity if now.pod_anti_affinity.required else was.pod_anti_affinity,
        ),
        tolerations=new.tolerations or old.tolerations,
        volumes=tuple({each.name: each for each in (*old.volumes, *new.volumes)}.values()),
        scheduling_gates=old.scheduling_gates + new.scheduling_gates,
    )
