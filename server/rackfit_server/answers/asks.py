"""The parts that every kind of question shares: its groups, its filter and its time."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from google.protobuf.duration_pb2 import Duration

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.service_pb2 import (
    CompileSdlResponse,
    ExplainPodRequest,
    FitRequest,
    MakeRoomRequest,
    PlanDrainRequest,
    ReserveRequest,
    ScreenRequest,
)
from rackfit_server.access.callers import CALLER
from rackfit_server.adapters.conditions import read_filter, read_namespace, read_tolerations
from rackfit_server.adapters.demands import read_demand
from rackfit_server.adapters.discreet import Discreet
from rackfit_server.adapters.units import read_group
from rackfit_server.answers.workers import Workers, stop_time
from rackfit_server.fit.domains.levels import may_have_levels, weights_of
from rackfit_server.manifests import Manifest, is_quick, read_manifest
from rackfit_server.model.filters import Filter
from rackfit_server.model.groups import Cluster, Group
from rackfit_server.model.rules import Toleration
from rackfit_server.model.workloads import Workload
from rackfit_server.sdl import Compiled, compile_sdl
from rackfit_server.sdl.limits import YAML
from rackfit_server.work.memory_budget import need

Request = FitRequest | MakeRoomRequest | ReserveRequest | ScreenRequest

_LONGEST_GO_SECONDS = 2**63 / 1e9
_SDL_CHARACTERS_ON_LOOP = 16_000
# The memory that reading YAML takes.
_BYTES_A_CHARACTER = 40
# Roughly, looks at one node. Past this many a question would hold up the event loop.
_QUICK_WORK = 400_000
_WORK_PER_UNIT = 4000
_WORK_PER_PLACEMENT = 300
_WORK_TO_MIX = 1000
_WORK_TO_TIGHTEN = 20
_WORK_PER_DEVICES, _WORK_TO_READ, _WORK_PER_GRANT = 30, 4000, 4000


class Ask(NamedTuple):
    groups: Sequence[Group]
    devices: Filter | None
    budget: float
    warnings: Sequence[str]
    large: bool = False
    """Whether even working out its workloads is too much for the event loop."""
    check_bid: bool = False

    def stop_time(self, deadline: float | None) -> float:
        return stop_time(self.budget, deadline)

    def quick_workloads(self, cluster: Cluster) -> list[Workload] | None:
        """One for each group, or None if judging them could hold up the event loop."""
        workloads = [] if self.large else [group.workload(cluster) for group in self.groups]
        return workloads if workloads and reach(cluster, workloads) >= len(cluster.nodes) else None


def reach(cluster: Cluster, workloads: Sequence[Workload]) -> int:
    """How many nodes the kernel may look at without holding up the event loop. Below 0 is none."""
    nodes, work, pod_sets, plain = len(cluster.nodes), 0, 0, True
    for workload in workloads:
        if may_have_levels(cluster, workload.pod_sets):
            work += nodes * _WORK_TO_TIGHTEN * sum(map(bool, weights_of(workload.pod_sets)))
        pod_sets, plain = pod_sets + len(workload.pod_sets), plain and not workload.doubts
        for each in workload.pod_sets:
            work += _WORK_PER_UNIT + min(each.replicas, nodes) * _WORK_PER_PLACEMENT
            if each.constraints:
                plain = False
            if each.gpus and each.gpus.mixed:
                work, plain = work + nodes * _WORK_TO_MIX, False
            if each.wants:
                work += nodes * _WORK_PER_DEVICES + cluster.unread_parts() * _WORK_TO_READ
                work += each.replicas * len(each.wants.each) * _WORK_PER_GRANT
                plain = False
    most = (_QUICK_WORK - work) // (pod_sets or 1)
    # Only the stages that a plain workload needs can keep to some of the nodes.
    return most if plain or most >= nodes else -1


async def read_ask(request: Request, workers: Workers) -> Ask:
    kind, small = request.WhichOneof("ask"), True
    if kind == "sdl":
        small = len(request.sdl) <= _SDL_CHARACTERS_ON_LOOP
    elif kind == "kubernetes":
        small = is_quick(request.kubernetes)
    return await workers.read(partial(_read, request, kind), small)


async def compiled_sdl(text: str, workers: Workers) -> CompileSdlResponse:
    def compile_whole() -> CompileSdlResponse:
        compiled = _compiled(text)
        return CompileSdlResponse(
            group_specs=compiled.group_specs,
            manifest=compiled.manifest,
            manifest_json=compiled.manifest_json,
            hash=compiled.hash,
            warnings=compiled.warnings,
        )

    return await workers.read(compile_whole, len(text) <= _SDL_CHARACTERS_ON_LOOP)


def _read(request: Request, kind: str | None) -> Ask:
    tolerations = read_tolerations(request.tolerations) if request.tolerations else ()
    warnings: Sequence[str] = ()
    groups: list[Group]
    large = False
    notice = _notice(request, kind) if request.HasField("reclamation_window") else 0
    if kind == "group_spec":
        group = read_group(request.group_spec, tolerations)
        groups = [group.needing_notice(notice) if notice else group]
    elif kind == "demand":
        groups = [read_demand(request.demand, tolerations, read_namespace(request.namespace))]
        if request.namespace and not CALLER.get().name:
            groups = [_as_known_to_caller(groups[0], request)]
    elif kind == "sdl":
        compiled = _compiled(request.sdl)
        compiled.refuse_slips()
        notice = notice or compiled.reclamation_window
        groups, warnings = [], compiled.warnings
        for spec, services in zip(compiled.group_specs, compiled.services, strict=True):
            group = read_group(spec, tolerations, services, f"sdl.groups[{spec.name!r}]")
            groups.append(group.needing_notice(notice))
    elif kind == "kubernetes":
        manifest = _manifest(request, tolerations)
        groups, warnings = [_as_known_to_caller(manifest, request)], manifest.warnings
        large = manifest.is_large
    else:
        raise InvalidRequestError.at(
            "group_spec",
            "give `group_spec`, `sdl`, `kubernetes`, "
            'or `demand` such as {"units": [{"cpu": "4", "gpu": 1}]}',
        )
    devices = read_filter(request.devices) if request.HasField("devices") else None
    if devices and kind == "kubernetes":
        cause = "a manifest names resources, not cards; select its nodes by label"
        raise InvalidRequestError.at("devices", cause)
    if check_bid := getattr(request, "check_bid", False):
        _akash_only(kind, "check_bid")
    return Ask(groups, devices, budget_of(request), warnings, large, check_bid)


def budget_of(request: Request | ExplainPodRequest | PlanDrainRequest) -> float:
    if not request.HasField("budget"):
        return limits.DEFAULT_BUDGET_SECONDS
    return seconds(request.budget, "budget", 0, limits.BUDGET_SECONDS)


def _akash_only(kind: str | None, field: str) -> None:
    if kind not in ("group_spec", "sdl"):
        raise InvalidRequestError.at(field, "this goes only with `group_spec` or `sdl`")


def _notice(request: Request, kind: str | None) -> int:
    _akash_only(kind, "reclamation_window")
    seconds(request.reclamation_window, "reclamation_window", 0, _LONGEST_GO_SECONDS)
    return request.reclamation_window.ToNanoseconds()


def _manifest(request: Request, tolerations: tuple[Toleration, ...]) -> Manifest:
    text, namespace = request.kubernetes, read_namespace(request.namespace)
    need("text", min(len(text), limits.MANIFEST_CHARACTERS) * _BYTES_A_CHARACTER)
    manifest = read_manifest(text, namespace, tolerations=tolerations)
    caller = CALLER.get()
    for name in manifest.namespaces:
        caller.check_namespace(name)
    return manifest._replace(anonymous=not (caller.name or _knows_pods(request)))


def _knows_pods(request: Request) -> bool:
    return CALLER.get().sees_pods or (
        isinstance(request, FitRequest) and request.HasField("cluster")
    )


def _as_known_to_caller(group: Group, request: Request) -> Group:
    caller = CALLER.get()
    # An anonymous caller that may reserve is a writer, and a hold must keep its pods as they are.
    if _knows_pods(request) or (isinstance(request, ReserveRequest) and not caller.name):
        return group
    return Discreet(group, caller.namespaces or frozenset())


def _compiled(text: str) -> Compiled:
    need("text", min(len(text), YAML.characters) * _BYTES_A_CHARACTER)
    return compile_sdl(text)


def seconds(duration: Duration, field: str, least: float, most: float) -> float:
    value = duration.seconds + duration.nanos / 1e9
    if not least <= value <= most:
        raise InvalidRequestError.at(field, f"give {least:g}s to {most:.0f}s, not {value:.12g}s")
    return value
