"""Volcano's Job."""

from collections.abc import Iterator

from msgspec.structs import replace

from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.jobs import VolcanoPolicy
from rackfit_server.kubernetes.objects.meta import Count, Metadata, Part
from rackfit_server.kubernetes.objects.pods import PodTemplate
from rackfit_server.kubernetes.objects.storage import ClaimSpec
from rackfit_server.manifests.kinds import core
from rackfit_server.manifests.templates import Owner, Template, pod_number
from rackfit_server.manifests.topology.bonds import volcano_bonds


class Partitions(VolcanoPolicy, frozen=True):
    partition_size: Count = 0


class Task(Part, frozen=True):
    name: str = ""
    replicas: Count = 0
    template: PodTemplate = PodTemplate()
    partition_policy: Partitions = Partitions()


class JobVolume(Part, frozen=True):
    volume_claim_name: str = ""
    volume_claim: ClaimSpec | None = None


class JobSpec(VolcanoPolicy, frozen=True):
    tasks: tuple[Task, ...] = ()
    min_available: Count = 0
    queue: str = "default"
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    volumes: tuple[JobVolume, ...] = ()


def job(spec: JobSpec, owner: Owner) -> Iterator[Template]:
    total = sum(task.replicas for task in spec.tasks)
    notes: tuple[str, ...] = ()
    if 0 < spec.min_available < total:
        notes = (
            f"all {total:,} pods of Job/{owner.name} were counted, "
            f"though Volcano starts it with {spec.min_available:,} (minAvailable)",
        )
    names = [
        volume.volume_claim_name or f"{owner.unique}-{index}"
        for index, volume in enumerate(spec.volumes)
    ]
    made = tuple(
        PersistentVolumeClaim(Metadata(name), volume.volume_claim)
        for name, volume in zip(names, spec.volumes, strict=True)
        if volume.volume_claim
    )
    for index, task in enumerate(spec.tasks):
        name, pod = task.name or f"default{index}", task.template.spec
        pod = replace(
            pod,
            scheduler_name=pod.scheduler_name or spec.scheduler_name,
            priority_class_name=pod.priority_class_name or spec.priority_class_name,
        )
        labels = {
            "volcano.sh/job-name": owner.name,
            "volcano.sh/job-namespace": owner.namespace,
            "volcano.sh/task-spec": name,
            "volcano.sh/queue-name": spec.queue,
        }
        parts, scope = task.partition_policy, owner.topology.scope
        if parts.network_topology and (
            not parts.partition_size or task.replicas % parts.partition_size
        ):
            field = f"spec.tasks[{index}].partitionPolicy.partitionSize"
            raise owner.fault(field, f"it must divide the task's {task.replicas:,} replicas")
        yield owner.template(
            f"spec.tasks[{index}].template",
            replace(task.template, spec=core.with_claims(pod, names)),
            labels,
            name,
            bonds=(
                *volcano_bonds(spec.network_topology, scope),
                *volcano_bonds(parts.network_topology, f"{scope}/{name}", parts.partition_size),
            ),
            size=task.replicas,
            scales="size",
            varying={"volcano.sh/task-index": pod_number()},
            made_claims=made,
            notes=notes,
        )
