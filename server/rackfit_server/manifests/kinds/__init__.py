"""The kinds that make pods. Each has a struct for its spec, and a function that gives templates."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import defstruct

from rackfit_server.kubernetes.objects import Object
from rackfit_server.kubernetes.objects.jobs import JobSetSpec, JobSpec
from rackfit_server.kubernetes.objects.pods import PodSpec
from rackfit_server.manifests.kinds import core, jobset, kubeflow, leaders, ray, trainer, volcano
from rackfit_server.manifests.templates import Owner, Template

_Templates = Callable[[Any, Owner], Iterable[Template]]


class Maker(NamedTuple):
    group: str
    kind: str
    struct: type[Any]
    templates: _Templates


def _maker(name: str, spec: type, templates: _Templates) -> Maker:
    group, _, kind = name.rpartition("/")
    fields = [("api_version", str, ""), ("spec", spec, spec())]
    return Maker(group, kind, defstruct(kind, fields, bases=(Object,), frozen=True), templates)


MAKERS = (
    _maker("Pod", PodSpec, core.pod),
    _maker("ReplicationController", core.SetSpec, core.replica_set),
    _maker("apps/ReplicaSet", core.SetSpec, core.replica_set),
    _maker("apps/Deployment", core.SetSpec, core.deployment),
    _maker("apps/StatefulSet", core.StatefulSetSpec, core.stateful_set),
    _maker("apps/DaemonSet", core.DaemonSetSpec, core.daemon_set),
    _maker("batch/Job", JobSpec, core.job),
    _maker("batch/CronJob", core.CronJobSpec, core.cron_job),
    _maker("jobset.x-k8s.io/JobSet", JobSetSpec, jobset.job_set),
    _maker("leaderworkerset.x-k8s.io/LeaderWorkerSet", leaders.SetSpec, leaders.leader_worker_set),
    _maker("disaggregatedset.x-k8s.io/DisaggregatedSet", leaders.RolesSpec, leaders.roles),
    *(_maker(f"kubeflow.org/{kind}", kubeflow.JobSpec, kubeflow.job) for kind in kubeflow.KINDS),
    _maker("trainer.kubeflow.org/TrainJob", trainer.TrainJobSpec, trainer.train_job),
    _maker("ray.io/RayCluster", ray.ClusterSpec, ray.cluster),
    _maker("ray.io/RayJob", ray.JobSpec, ray.job),
    _maker("ray.io/RayCronJob", ray.CronJobSpec, ray.cron_job),
    _maker("ray.io/RayService", ray.ServiceSpec, ray.service),
    _maker("batch.volcano.sh/Job", volcano.JobSpec, volcano.job),
)
