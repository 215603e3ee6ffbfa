"""Pods that the cluster has already admitted, as templates."""

from collections.abc import Sequence

from msgspec.structs import replace

from rackfit_common.errors import InvalidRequestError
from rackfit_server.kubernetes.objects.evictions import PodRules
from rackfit_server.kubernetes.objects.meta import Metadata
from rackfit_server.kubernetes.objects.pods import Container, PodSpec, PodTemplate, Toleration
from rackfit_server.manifests.checks.objects import check_template
from rackfit_server.manifests.kinds.core import with_claims
from rackfit_server.manifests.templates import Owner, Template
from rackfit_server.model.labels import Labels

_UNKNOWN_RULES = (
    "its own scheduling rules, which the inventory does not give in a form that it reads"
)

# It may go anywhere, so that a refusal stands whatever its rules are.
_ANY_RULES = PodRules(
    spec=PodSpec(containers=(Container("main"),), tolerations=(Toleration(operator="Exists"),))
)


def stored_template(
    key: str, labels: Labels, rules: PodRules | None, claims: Sequence[str], gang: str = ""
) -> Template:
    """For the pod NAMESPACE/NAME. Rules that are missing or invalid become a doubt.

    The domain that a queue keeps a gang within is asked for only of a `gang` as a whole.
    """
    namespace, known = key.partition("/")[0], rules or _ANY_RULES
    spec = with_claims(known.spec, claims)
    owner = Owner("Pod", gang or key, namespace, key, Metadata())
    try:
        template = owner.template("", PodTemplate(known.metadata, spec), {}, stored=True)
        if rules:
            check_template(template._replace(spec=known.spec))
    except InvalidRequestError:
        return stored_template(key, labels, None, claims)
    unknown = template.unknown_rules if rules else (_UNKNOWN_RULES,)
    bonds = template.bonds if gang else ()
    return template._replace(name=key, labels=labels, unknown_rules=unknown, bonds=bonds, notes=())


def ungated(template: Template) -> Template:
    return template._replace(spec=replace(template.spec, scheduling_gates=()))
