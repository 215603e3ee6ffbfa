"""Kubeflow's jobs of one framework each, which give a template for each role."""

from collections.abc import Iterator

from rackfit_server.kubernetes.objects.meta import Count, Part
from rackfit_server.kubernetes.objects.pods import PodTemplate
from rackfit_server.manifests.templates import Owner, Template, pod_number

KINDS = {
    "PyTorchJob": "pytorch",
    "TFJob": "tf",
    "MPIJob": "mpi",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
    "MXJob": "mx",
}
"""Each with how the field of its roles starts."""

_PREFIX = "training.kubeflow.org/"
_LEADING = ("master", "chief", "launcher")


class Role(Part, frozen=True):
    replicas: Count | None = None
    template: PodTemplate = PodTemplate()


class JobSpec(Part, frozen=True):
    pytorch_replica_specs: dict[str, Role] = {}
    tf_replica_specs: dict[str, Role] = {}
    mpi_replica_specs: dict[str, Role] = {}
    xgb_replica_specs: dict[str, Role] = {}
    paddle_replica_specs: dict[str, Role] = {}
    jax_replica_specs: dict[str, Role] = {}
    mx_replica_specs: dict[str, Role] = {}
    run_launcher_as_worker: bool = False


def job(spec: JobSpec, owner: Owner) -> Iterator[Template]:
    key = f"{KINDS[owner.kind]}ReplicaSpecs"
    roles: dict[str, Role] = getattr(spec, f"{KINDS[owner.kind]}_replica_specs")
    if not roles:
        raise owner.fault(f"spec.{key}", f"a {owner.kind} needs it")
    own_operator = owner.kind == "MPIJob" and not owner.api_version.endswith("/v1")
    # Its launcher may count as worker 0.
    first_worker = int(own_operator and spec.run_launcher_as_worker)
    creates = dict.fromkeys(("services", "configmaps", "secrets"), 1) if own_operator else {}
    for name, role in roles.items():
        if "." in name or "[" in name:
            raise owner.fault(f"spec.{key}", f"{name[:80]!r} is not a role")
        word = name.lower()
        labels = {f"{_PREFIX}job-name": owner.name}
        if own_operator:
            labels |= {f"{_PREFIX}operator-name": "mpi-operator", f"{_PREFIX}job-role": word}
        else:
            labels[f"{_PREFIX}operator-name"] = f"{owner.kind.lower()}-controller"
            labels[f"{_PREFIX}replica-type"] = word
            if word in _LEADING:
                labels[f"{_PREFIX}job-role"] = "master"
        default = 0 if own_operator and word == "worker" else 1
        yield owner.template(
            f"spec.{key}.{name}.template",
            role.template,
            labels,
            name,
            size=default if role.replicas is None else role.replicas,
            scales="" if word in _LEADING else "size",
            varying={f"{_PREFIX}replica-index": pod_number(first_worker * (word == "worker"))},
            creates=creates if word == "launcher" else {},
        )
