"""LeaderWorkerSet, and DisaggregatedSet, which is several of them."""

from collections.abc import Iterator
from typing import Annotated

from msgspec.structs import replace

from rackfit_server.kubernetes.annotations import EXCLUSIVE_GROUP, EXCLUSIVE_SUBGROUP
from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.meta import Count, Metadata, Part, one_of
from rackfit_server.kubernetes.objects.pods import PodTemplate
from rackfit_server.manifests.kinds import core
from rackfit_server.manifests.kinds.jobset import sha1
from rackfit_server.manifests.templates import Owner, PerPod, Template, group_number, pod_number
from rackfit_server.manifests.topology.bonds import Bond

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_ROLES_PREFIX = "disaggregatedset.x-k8s.io/"


class SubGroups(Part, frozen=True):
    sub_group_size: Count = 0
    sub_group_policy_type: Annotated[str, one_of("LeaderWorker", "LeaderExcluded")] = ""


class GroupTemplate(Part, frozen=True):
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate = PodTemplate()
    size: Count = 1
    sub_group_policy: SubGroups = SubGroups()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class SetSpec(Part, frozen=True):
    replicas: Count = 1
    leader_worker_template: GroupTemplate = GroupTemplate()


class Role(Part, frozen=True):
    name: str = ""
    metadata: Metadata = Metadata()
    spec: SetSpec = SetSpec()


class Placement(Part, frozen=True):
    type: str = "None"


class RolesSpec(Part, frozen=True):
    roles: tuple[Role, ...] = ()
    slices: Count = 1
    placement_policy: Placement = Placement()


def roles(spec: RolesSpec, owner: Owner) -> Iterator[Template]:
    slices = spec.slices
    rules = () if spec.placement_policy.type in ("", "None") else ("spec.placementPolicy",)
    for index, role in enumerate(spec.roles):
        sliced = replace(role.spec, replicas=role.spec.replicas * slices)
        labels = {f"{_ROLES_PREFIX}name": owner.name, f"{_ROLES_PREFIX}role": role.name}
        metadata = Metadata(annotations=owner.metadata.annotations | role.metadata.annotations)
        of_role = owner._replace(name=f"{owner.name}/{role.name}", metadata=metadata)
        for each in leader_worker_set(sliced, of_role, f"spec.roles[{index}].spec"):
            yield each._replace(
                labels={**each.labels, **labels},
                varying={**each.varying, f"{_ROLES_PREFIX}slice": lambda g, _: str(g % slices)},
                unknown_rules=(*each.unknown_rules, *rules),
                scales=each.scales if slices == 1 else "",
            )


def leader_worker_set(spec: SetSpec, owner: Owner, path: str = "spec") -> Iterator[Template]:
    group, path = spec.leader_worker_template, f"{path}.leaderWorkerTemplate"
    if group.size < 1:
        raise owner.fault(f"{path}.size", "it must be at least 1")

    def pods(key: str, template: PodTemplate, part: str, first: int, size: int) -> Template:
        def name(number: int, index: int) -> str:
            leader = f"{owner.name}-{number}"
            return f"{leader}-{first + index}" if first + index else leader

        bonds = tuple(_bonds(group, owner, first))
        # One pod fewer can make the first subgroup larger, so advice must not count on less.
        by_size = spec.replicas == 1 and part != "leader" and not any(each.size for each in bonds)
        return owner.template(
            f"{path}.{key}",
            template,
            {f"{_PREFIX}name": owner.name, f"{_PREFIX}template-revision-hash": owner.unique},
            part,
            groups=spec.replicas,
            size=size,
            scales="groups" if group.size == 1 and size else "size" if by_size else "",
            varying={core.POD_NAME: name, **_indexes(group, owner, first)},
            pod_name=name,
            claim_templates=group.volume_claim_templates,
            bonds=bonds,
            creates={} if first else {"statefulsets.apps": 1 + spec.replicas * (group.size > 1)},
        )

    if group.leader_template is None:
        yield pods("workerTemplate", group.worker_template, "", 0, group.size)
    else:
        yield pods("leaderTemplate", group.leader_template, "leader", 0, 1)
        yield pods("workerTemplate", group.worker_template, "worker", 1, group.size - 1)


def _bonds(group: GroupTemplate, owner: Owner, first: int) -> Iterator[Bond]:
    """Exclusive topology, and KAI's segments."""
    reader, policy = owner.topology, group.sub_group_policy
    if level := reader.level(reader.outer, EXCLUSIVE_GROUP):
        yield Bond(level, reader.scope, f"{_PREFIX}group-key", by_group=True)
    size = policy.sub_group_size
    bonds = list(reader.segments(reader.scope, group.worker_template.metadata.annotations, size))
    if size and (level := reader.level(reader.outer, EXCLUSIVE_SUBGROUP)):
        bonds.append(Bond(level, reader.scope, f"{_PREFIX}subgroup-key", size=size))
    skips = policy.sub_group_policy_type == "LeaderExcluded"
    for bond in bonds:
        extra = skips or _leader_is_extra(group.size, bond.size)
        yield bond._replace(by_group=True, first=first - extra, skips=skips)


def _leader_is_extra(pods: int, size: int) -> bool:
    """Where the workers alone fill the subgroups, the leader is one more in the first."""
    return size > 1 and (pods - 1) % size == 0


def _indexes(group: GroupTemplate, owner: Owner, first: int) -> dict[str, PerPod]:
    """`first` is the number in its group of the template's first pod. The leader's is 0."""
    labels: dict[str, PerPod] = {
        f"{_PREFIX}group-index": group_number(),
        f"{_PREFIX}group-key": lambda number, _: sha1(f"{owner.namespace}/{owner.name}-{number}"),
        f"{_PREFIX}worker-index": pod_number(first),
        core.POD_INDEX: lambda number, index: str(first + index or number),
    }
    if size := group.sub_group_policy.sub_group_size:
        extra = _leader_is_extra(group.size, size)

        def subgroup(_number: int, index: int) -> str:
            return str(max(first + index - extra, 0) // size)

        labels[f"{_PREFIX}subgroup-index"] = subgroup
        labels[f"{_PREFIX}subgroup-key"] = lambda number, index: sha1(
            f"{owner.name}-{number}/{subgroup(number, index)}"
        )
    return labels
