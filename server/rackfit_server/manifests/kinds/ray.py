"""KubeRay's kinds, each of which holds a Ray cluster."""

from collections.abc import Iterator
from typing import Annotated

from msgspec.structs import replace

from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.meta import Count, Metadata, Part, one_of
from rackfit_server.kubernetes.objects.pods import Container, PodSpec, PodTemplate, Requirements
from rackfit_server.kubernetes.objects.storage import AccessMode, ClaimSize, ClaimSpec
from rackfit_server.manifests.kinds import core
from rackfit_server.manifests.templates import Owner, PerPod, Template, group_number, pod_number


def _container(name: str, cpu: str, memory: str, most_cpu: str, most_memory: str) -> Container:
    requests, limits = {"cpu": cpu, "memory": memory}, {"cpu": most_cpu, "memory": most_memory}
    return Container(name, resources=Requirements(requests, limits))


_AUTOSCALER = _container("autoscaler", "500m", "512Mi", "500m", "512Mi")
_SUBMITTER = _container("ray-job-submitter", "500m", "200Mi", "1", "1Gi")
_COLLECTOR = _container("collector", "50m", "64Mi", "200m", "256Mi")
_WAITER = _container("wait-gcs-ready", "200m", "256Mi", "200m", "256Mi")


class HeadGroup(Part, frozen=True):
    template: PodTemplate = PodTemplate()
    labels: dict[str, str] = {}

    # These resources are Ray's own, and early releases took a count of heads.
    unread = ("resources", "replicas")


class WorkerGroup(Part, frozen=True):
    template: PodTemplate = PodTemplate()
    labels: dict[str, str] = {}
    group_name: str = ""
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False

    unread = ("resources",)


class Sidecar(Part, frozen=True):
    resources: Requirements | None = None


class History(Part, frozen=True):
    collector_options: Sidecar | None = None


class Storage(Part, frozen=True):
    claim_name: str = ""
    size: str = "1Gi"
    storage_class_name: str | None = None
    access_modes: tuple[AccessMode, ...] = ("ReadWriteOnce",)


class FaultTolerance(Part, frozen=True):
    backend: str = ""
    storage: Storage = Storage()


class ClusterSpec(Part, frozen=True):
    head_group_spec: HeadGroup = HeadGroup()
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: Sidecar = Sidecar()
    history_server_options: History = History()
    gcs_fault_tolerance_options: FaultTolerance = FaultTolerance()


class JobSpec(Part, frozen=True):
    ray_cluster_spec: ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submitter_pod_template: PodTemplate | None = None
    submission_mode: Annotated[
        str, one_of("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode")
    ] = ""


class CronJobSpec(Part, frozen=True):
    job_template: JobSpec = JobSpec()


class ServiceSpec(Part, frozen=True):
    ray_cluster_config: ClusterSpec = ClusterSpec()


def cluster(spec: ClusterSpec, owner: Owner) -> Iterator[Template]:
    return _cluster(spec, owner, "spec", owner.name)


def service(spec: ServiceSpec, owner: Owner) -> Iterator[Template]:
    return _cluster(spec.ray_cluster_config, owner, "spec.rayClusterConfig", owner.unique)


def cron_job(spec: CronJobSpec, owner: Owner) -> Iterator[Template]:
    return job(spec.job_template, owner, "spec.jobTemplate")


def job(spec: JobSpec, owner: Owner, path: str = "spec") -> Iterator[Template]:
    mode = spec.submission_mode or "K8sJobMode"
    if not spec.cluster_selector:
        if spec.ray_cluster_spec is None:
            raise owner.fault(path, "it needs rayClusterSpec or clusterSelector")
        in_head = (_SUBMITTER,) if mode == "SidecarMode" else ()
        place = f"{path}.rayClusterSpec"
        yield from _cluster(spec.ray_cluster_spec, owner, place, owner.unique, in_head)
    if mode == "K8sJobMode":
        own = spec.submitter_pod_template
        yield owner.template(
            f"{path}.submitterPodTemplate",
            own or PodTemplate(spec=PodSpec(containers=(_SUBMITTER,))),
            dict.fromkeys(core.JOB_NAMES, owner.name) | dict.fromkeys(core.JOB_UIDS, owner.unique),
            "submitter",
            added_containers=() if own else (_SUBMITTER.name,),
            creates={"jobs.batch": 1},
        )


def _cluster(
    spec: ClusterSpec, owner: Owner, path: str, name: str, in_head: tuple[Container, ...] = ()
) -> Iterator[Template]:
    def pods(place: str, group: HeadGroup | WorkerGroup, role: str, group_name: str) -> Template:
        labels = {
            "ray.io/is-ray-node": "yes",
            "ray.io/identifier": f"{name}-{role}",
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
            **group.template.metadata.labels,
            **group.labels,
            "ray.io/cluster": name,
            "ray.io/node-type": role,
            "ray.io/group": group_name,
        }
        if not group.template.spec.containers:
            raise owner.fault(f"{path}.{place}.template.spec.containers", "a pod needs some")
        part = "head" if role == "head" else group_name
        return owner.template(f"{path}.{place}.template", group.template, labels, part)

    collector = spec.history_server_options.collector_options
    in_all = () if collector is None else (_sized(_COLLECTOR, collector),)
    head = pods("headGroupSpec", spec.head_group_spec, "head", "headgroup")
    if spec.enable_in_tree_autoscaling:
        in_head += (_sized(_AUTOSCALER, spec.autoscaler_options),)
        note = f"{owner.kind}/{owner.name} was counted as it starts; its autoscaler may add workers"
        head = head._replace(notes=(*head.notes, note))
    head = _adding(head, in_head + in_all)._replace(creates={"services": 1})
    yield _with_store(head, spec.gcs_fault_tolerance_options, name)
    for index, group in enumerate(spec.worker_group_specs):
        template = pods(f"workerGroupSpecs[{index}]", group, "worker", group.group_name)
        replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
        varying: dict[str, PerPod] = {"ray.io/worker-group-replica-index": group_number()}
        if group.num_of_hosts > 1:
            varying["ray.io/replica-host-index"] = pod_number()
        yield _adding(template, in_all, (_WAITER,))._replace(
            groups=0 if group.suspend else replicas,
            size=group.num_of_hosts,
            scales="groups" if group.num_of_hosts == 1 else "",
            varying=varying,
        )


def _sized(container: Container, options: Sidecar) -> Container:
    return replace(container, resources=options.resources or container.resources)


def _adding(
    template: Template, more: tuple[Container, ...], inits: tuple[Container, ...] = ()
) -> Template:
    spec = template.spec
    return template._replace(
        spec=replace(
            spec, containers=spec.containers + more, init_containers=spec.init_containers + inits
        ),
        added_containers=tuple(each.name for each in more + inits),
    )


def _with_store(head: Template, options: FaultTolerance, cluster_name: str) -> Template:
    if options.backend != "rocksdb":
        return head
    storage = options.storage
    name = storage.claim_name or f"{cluster_name}-gcs-pvc"
    size = ClaimSize({"storage": storage.size})
    claim = PersistentVolumeClaim(
        Metadata(name), ClaimSpec(storage.storage_class_name, size, storage.access_modes)
    )
    made = () if storage.claim_name else (claim,)
    return head._replace(spec=core.with_claims(head.spec, [name]), made_claims=made)
