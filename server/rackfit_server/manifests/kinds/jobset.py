"""JobSet."""

import hashlib
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from rackfit_server.kubernetes.annotations import EXCLUSIVE_JOB
from rackfit_server.kubernetes.objects import PersistentVolumeClaim
from rackfit_server.kubernetes.objects.jobs import JobSetSpec, ReplicatedJob
from rackfit_server.kubernetes.objects.meta import Metadata
from rackfit_server.manifests.kinds import core
from rackfit_server.manifests.templates import Owner, PerPod, Template, group_number, hard_rules
from rackfit_server.manifests.topology.bonds import JOB_KEY, KAI, Bond

_PREFIX = "jobset.sigs.k8s.io/"


def job_set(spec: JobSetSpec, owner: Owner, path: str = "spec") -> Iterator[Template]:
    claims = [each for policy in spec.volume_claim_policies for each in policy.templates]
    before: Counter[str] = Counter()
    ended: dict[str, frozenset[str]] = {}
    for index, job in enumerate(spec.replicated_jobs):
        place = f"{path}.replicatedJobs[{index}]"
        if not job.name or job.name in ended:
            raise owner.fault(f"{place}.name", "each job needs a name of its own")
        template = _template(job, owner, place, before.total(), before[job.group_name])
        if spec.startup_policy.startup_policy_order == "InOrder":
            template = template._replace(bonds=tuple(_by_job(t, job.name) for t in template.bonds))
        before[job.group_name] += job.replicas
        after: set[str] = set()
        for dependency in job.depends_on:
            if dependency.name not in ended:
                raise owner.fault(f"{place}.dependsOn", "it may name only the jobs above it")
            after |= ended[dependency.name]
            if dependency.status == "Complete":
                after.add(f"{owner.kind}/{owner.name}/{dependency.name}")
        ended[job.name] = frozenset(after)
        yield _with_own_claims(template, claims, owner)._replace(after=ended[job.name])


def _by_job(bond: Bond, name: str) -> Bond:
    """KAI takes jobs that start in order as workloads of their own."""
    return bond._replace(scope=f"{bond.scope}/{name}") if bond.source == KAI else bond


def sha1(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def _template(job: ReplicatedJob, owner: Owner, place: str, in_set: int, in_group: int) -> Template:
    def job_name(group: int, _index: int) -> str:
        return f"{owner.name}-{job.name}-{group}"

    spec = job.template.spec
    varying: dict[str, PerPod] = {
        f"{_PREFIX}job-index": group_number(),
        f"{_PREFIX}job-global-index": group_number(in_set),
        f"{_PREFIX}job-group-index": group_number(in_group),
        JOB_KEY: lambda group, _: sha1(f"{owner.namespace}/{job_name(group, 0)}"),
        **dict.fromkeys(core.JOB_NAMES, job_name),
        **dict.fromkeys(core.JOB_UIDS, lambda group, _: f"new-{job_name(group, 0)}"),
        **core.job_indexes(spec.completion_mode or "Indexed"),
    }
    labels = {
        f"{_PREFIX}jobset-name": owner.name,
        f"{_PREFIX}jobset-uid": owner.unique,
        f"{_PREFIX}replicatedjob-name": job.name,
        f"{_PREFIX}replicatedjob-replicas": str(job.replicas),
        f"{_PREFIX}group-name": job.group_name,
        f"{_PREFIX}restart-attempt": "0",
    }
    size, reader = core.job_size(spec), owner.topology
    level = reader.level({**reader.outer, **job.template.metadata.annotations}, EXCLUSIVE_JOB)
    return owner.template(
        f"{place}.template.spec.template",
        spec.template,
        labels,
        job.name,
        hard_rules(job.template.metadata),
        groups=job.replicas,
        size=size,
        scales="size" if job.replicas == 1 else "groups" if size == 1 else "",
        varying=varying,
        creates={"jobs.batch": job.replicas} | ({} if in_set else {"services": 1}),
        bonds=(Bond(level, f"{reader.scope}/{job.name}", JOB_KEY, by_group=True),) if level else (),
    )


def _with_own_claims(
    template: Template, claims: list[PersistentVolumeClaim], owner: Owner
) -> Template:
    """The set's own claims go to the jobs that mount them."""
    made = [
        replace(claim, metadata=Metadata(f"{claim.metadata.name}-{owner.name}"))
        for claim in claims
        if claim.metadata.name in template.mounted
    ]
    spec = core.with_claims(template.spec, [claim.metadata.name for claim in made])
    return template._replace(spec=spec, made_claims=tuple(made))
