"""Requests, built from what callers find easy to write."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict, TypeVar, Unpack, cast

from google.protobuf.duration_pb2 import Duration

from rackfit_common import limits
from rackfit_common.asks import Ask, Stub, native, set_ask
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1.advice_pb2 import AddedNodes
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    ClusterObject,
    ClusterTerms,
    KubernetesInfo,
    NodeDetail,
)
from rackfit_proto.rackfit.v1.demand_pb2 import Demand, DeviceFilter, Toleration, Volume
from rackfit_proto.rackfit.v1.service_pb2 import (
    ExplainPodRequest,
    FitRequest,
    MakeRoomRequest,
    PlanDrainRequest,
    ReserveRequest,
    ScreenRequest,
)

Seconds = float | timedelta
Asking = TypeVar("Asking", FitRequest, MakeRoomRequest, ScreenRequest, ReserveRequest)

_AS_GIVEN = ("details", "terms", "kubernetes_info", "objects", "check_bid")
_OF_THE_GROUP = ("rdma_fabric", "leased_ips", "mix_gpus")


class AskOptions(TypedDict, total=False):
    """Keywords of `fit`, `advise`, `screen` and `reserve`. None is the same as leaving one out."""

    tolerations: Iterable[Toleration] | None
    devices: DeviceFilter | None
    budget: Seconds | None
    namespace: str | None
    kubernetes: str | None
    """The text of a manifest, in place of an ask."""
    reclamation_window: Seconds | None
    """The least notice that an Akash provider must give, which a GroupSpec cannot say."""
    # The rest stand for a Demand of one unit. Amounts are for one replica.
    name: str | None
    replicas: int | None
    cpu: str | float | None
    memory: str | int | None
    storage: str | int | None
    gpu: int | None
    gpu_model: str | Sequence[str] | None
    gpu_memory: str | int | None
    gpu_share: str | float | None
    rdma: bool | None
    rdma_group: str | None
    rdma_fabric: str | None
    cpu_arch: str | None
    volumes: Iterable[Volume] | Mapping[str, str | int] | None
    requirements: Mapping[str, str] | None
    leased_ips: int | None
    selector: str | Mapping[str, str] | None
    resources: Mapping[str, str | int] | None
    mix_gpus: bool | None
    within: str | None
    prefer: str | None
    slice_size: int | None
    slice_within: str | None


class FitOptions(AskOptions, total=False):
    """The further keywords of `fit` and `advise`."""

    cluster_name: str | None
    cluster: Cluster | Stub | None
    """A cluster to judge without storing it. The next four go with it."""
    details: Iterable[NodeDetail] | None
    terms: ClusterTerms | None
    kubernetes_info: KubernetesInfo | None
    objects: Iterable[ClusterObject] | None
    check_bid: bool | None
    """Also say whether an Akash provider would bid."""
    drain: str | Iterable[str] | None
    add: Iterable[AddedNodes] | None


def fit_request(ask: Ask | None = None, **options: Unpack[FitOptions]) -> FitRequest:
    """The request that `fit` sends for these arguments. `fit_batch` takes a list of them."""
    given = cast("dict[str, Any]", options)
    request = FitRequest(**{key: given.pop(key) for key in _AS_GIVEN if key in given})
    name, cluster = given.pop("cluster_name", None), native(given.pop("cluster", None))
    if cluster is not None:
        if name or not isinstance(cluster, Cluster):
            raise InvalidRequestError("give either cluster_name, or a Cluster message as cluster")
        request.cluster.CopyFrom(cluster)
    elif name:
        request.cluster_name = name
    if drain := given.pop("drain", None):
        request.what_if.drain.extend(names(drain))
    if add := given.pop("add", None):
        request.what_if.add.extend(add)
    return fill(request, ask, given)


def fill(request: Asking, ask: Ask | None, options: Mapping[str, Any]) -> Asking:
    """Set the fields that every kind of question has."""
    plain = {}
    for key, value in options.items():
        if key not in AskOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {key!r}")
        if value is None:
            continue
        if key == "tolerations":
            request.tolerations.extend(value)
        elif key == "devices":
            request.devices.CopyFrom(value)
        elif key in ("budget", "reclamation_window"):
            set_duration(getattr(request, key), value)
        elif key in ("namespace", "kubernetes"):
            setattr(request, key, value)
        else:
            plain[key] = value
    if (ask is not None) + bool(plain) + request.HasField("kubernetes") != 1:
        raise InvalidRequestError(
            "give one of a GroupSpec, a Demand, the text or the Path of an SDL or a manifest, "
            "or amounts such as cpu=4"
        )
    if plain:
        _fill_demand(request.demand, plain)
    elif ask is not None:
        set_ask(request, ask)
    return request


def _fill_demand(demand: Demand, plain: Mapping[str, Any]) -> None:
    unit = demand.units.add()
    for key, value in plain.items():
        try:
            if key in ("cpu", "memory", "storage", "gpu_memory", "gpu_share"):
                setattr(unit, key, str(value))
            elif key == "gpu_model":
                unit.gpu_models.extend(names(value))
            elif key == "volumes" and isinstance(value, Mapping):
                for name, size in value.items():
                    unit.volumes.add(storage_class=name, size=str(size))
            elif key == "volumes":
                unit.volumes.extend(value)
            elif key == "requirements":
                demand.requirements.update(value)
            elif key == "resources":
                unit.resources.update({name: str(amount) for name, amount in value.items()})
            elif key == "selector" and isinstance(value, Mapping):
                unit.selector = ",".join(f"{label}={wanted}" for label, wanted in value.items())
            else:
                setattr(demand if key in _OF_THE_GROUP else unit, key, value)
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidRequestError.at(key, f"cannot be {value!r}") from error
    demand.name = unit.name


def names(one_or_many: str | Iterable[str]) -> Iterable[str]:
    """A lone name is not a list of its letters."""
    return [one_or_many] if isinstance(one_or_many, str) else one_or_many


def seconds(length: Seconds) -> float:
    return length.total_seconds() if isinstance(length, timedelta) else length


def set_duration(field: Duration, length: Seconds | None) -> None:
    if length is None:
        return
    try:
        field.FromNanoseconds(round(seconds(length) * 10**9))
    except (OverflowError, ValueError) as error:
        raise InvalidRequestError(f"{length!r} is not a length of time") from error


def search_time(request: Asking | ExplainPodRequest | PlanDrainRequest) -> float:
    """How long a server may need, with a margin so that the deadline does not cut the budget."""
    if not request.HasField("budget"):
        return limits.DEFAULT_BUDGET_SECONDS
    return max(request.budget.ToNanoseconds() / 10**9, 0) + 0.5
