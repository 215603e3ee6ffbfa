"""A manifest file as one group."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_NOT_ADMITTED
from rackfit_server.kubernetes.pruning import prune_templates
from rackfit_server.manifests.checks.objects import check_template
from rackfit_server.manifests.context import Context, Objects
from rackfit_server.manifests.edits import EDITS, amounts_of, edited, unit_of
from rackfit_server.manifests.kinds import trainer
from rackfit_server.manifests.templates import Template
from rackfit_server.manifests.workloads import workload_of
from rackfit_server.model.groups import Amount, Cluster, Edit, Resize
from rackfit_server.model.records import Record
from rackfit_server.model.rules import Toleration
from rackfit_server.model.workloads import Workload

# In looks at one pod. A claim may be compared with each free volume.
_TEMPLATE_WORK, _CLAIM_WORK, _QUICK_WORK = 50, 500, 2000


class Manifest(Record, frozen=True):
    """Implements model.groups.Group. Unit ids count the templates from 1."""

    name: str
    templates: Sequence[Template]
    objects: Objects = msgspec.field(default_factory=dict)
    """By kind and then by key, as a cluster's are."""
    warnings: Sequence[str] = ()
    tolerations: tuple[Toleration, ...] = ()
    made: tuple[Edit, ...] = ()
    """The edits that the templates have had."""
    anonymous: bool = False
    """Whether the cluster's namespaces are closed to whoever asks."""

    spec: ClassVar[None] = None
    edits: ClassVar[tuple[type, ...]] = EDITS

    @property
    def digest(self) -> str:
        parts = [
            (
                *(each.name, each.namespace, each.labels, each.groups, each.size),
                *(each.bonds, each.unknown_rules, sorted(each.after), sorted(each.varying)),
                each.card_rules,
                prune_templates((each.spec, each.claim_templates, each.made_claims)),
                each.train_job and prune_templates(replace(each.train_job.spec, annotations={})),
            )
            for each in self.templates
        ]
        return hashlib.sha256(
            msgspec.json.encode((parts, self.objects), order="sorted")
        ).hexdigest()

    @property
    def namespaces(self) -> set[str]:
        """Those of its pods."""
        return {each.namespace for each in self.templates}

    @property
    def is_large(self) -> bool:
        """Whether its workload may take more than some milliseconds to work out."""
        work = (_TEMPLATE_WORK + each.pods + each.claims * _CLAIM_WORK for each in self.templates)
        claims = any(each.spec.resource_claims for each in self.templates)
        return claims or "DeviceClass" in self.objects or sum(work) > _QUICK_WORK

    def workload(self, cluster: Cluster, replicas: Mapping[int, int] = {}) -> Workload:
        context = Context(cluster, self.objects, self.anonymous, self.tolerations)
        return workload_of(self.name, self._by_unit(context, replicas), not self.made, context)

    def runtime_jobs(self, cluster: Cluster) -> dict[int, Template]:
        """By unit, the templates that its TrainJobs get from their runtimes."""
        templates = self._by_unit(Context(cluster, self.objects, self.anonymous), {})
        return {unit: each for unit, each in templates.items() if each.runtime_job}

    def amounts(self) -> list[Amount]:
        return [a for unit, each in enumerate(self.templates, 1) for a in amounts_of(unit, each)]

    def changed(self, edits: Iterable[Edit]) -> "Manifest":
        templates, made = list(self.templates), tuple(edits)
        for edit in made:
            index = unit_of(edit) - 1
            if index < len(templates):
                templates[index] = edited(templates[index], edit)
        return self._replace(templates=templates, made=self.made + made)

    def _by_unit(self, context: Context, replicas: Mapping[int, int]) -> dict[int, Template]:
        templates = dict(enumerate(self.templates, 1))
        for unit, count in replicas.items():
            templates[unit] = templates[unit].scaled(count)
        for unit in [unit for unit, each in templates.items() if each.train_job]:
            self._expand(unit, templates, context)
        return templates

    def _expand(self, unit: int, templates: dict[int, Template], context: Context) -> None:
        """A TrainJob's nodes keep its unit id. Its runtime's other jobs get new ones."""
        stand_in = templates[unit]
        waiting: trainer.Waiting = stand_in.train_job
        templates[unit] = stand_in._replace(size=0)
        runtime = context.get(waiting.kind, waiting.key)
        if runtime is None:
            context.missing(waiting.kind, waiting.key, REASON_CODE_NOT_ADMITTED, (unit,))
            return
        try:
            jobs = trainer.expand(stand_in, runtime.spec)
            for job in jobs:
                check_template(job)
        except InvalidRequestError as error:
            context.refuse(REASON_CODE_NOT_ADMITTED, f"it is not valid: {error}", (unit,))
            return
        if len(templates) + len(jobs) - 1 > limits.UNITS:
            message = f"with its runtime's jobs the file has over {limits.UNITS} pod templates"
            context.unknown_rule(message, (unit,))
            return
        ids = [unit, *range(len(templates) + 1, len(templates) + len(jobs))]
        for number, job in zip(ids, jobs, strict=True):
            templates[number] = job._replace(runtime_job=(unit, job.name.rpartition("/")[2]))
        for edit in self.made:
            if not isinstance(edit, Resize) and (changed := unit_of(edit)) in ids:
                templates[changed] = edited(templates[changed], edit)
