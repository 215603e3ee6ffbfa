"""What should fit: a file, or plain flags, and the conditions that go with either."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import click

from rackfit import AskOptions, DeviceFilter, InvalidRequestError, Toleration, Volume, parse_cpu
from rackfit_common import limits
from rackfit_common.asks import Ask
from rackfit_common.quantities import parse_share, parse_size
from rackfit_server.cli.options.bundles import Decorator, bundle
from rackfit_server.cli.options.faults import naming
from rackfit_server.cli.options.values import (
    ANY_PATH,
    budget_option,
    join_commas,
    mapping,
    pairs,
    parsed_by,
    repeatable,
    split_commas,
)
from rackfit_server.inventory.checks import taint_effect

_COUNT = click.IntRange(0, 2**32 - 1)
_FLAGS = {
    "tolerations": "--tolerate",
    "what_if.drain": "--drain",
    "what_if.add": "--add",
    "demand.units[0].gpu_models": "--gpu-model",
    "demand.units[0].gpu_memory": "--gpu-memory",
    "demand.units[0].gpu_share": "--gpu-share",
    "demand.units[0].gpu": "--gpu",
    "demand.units[0].volumes": "--volume",
    "demand.units[0].selector": "--selector",
    "demand.units[0].resources": "--resource",
    "demand.units[0].within": "--within",
    "demand.units[0].prefer": "--prefer",
    "demand.units[0].slice_size": "--slice-size",
    "demand.units[0].slice_within": "--slice-within",
    "namespace": "--namespace",
    "budget": "--budget",
}


class Asking:
    def __init__(
        self,
        file: str | None,
        filename: tuple[str, ...],
        group: str | None,
        namespace: str | None,
        tolerations: list[Toleration],
        budget: float | None,
        **flags: Any,
    ) -> None:
        """Each other flag is a field of DeviceFilter, or the SDK's keyword for one unit."""
        if len(files := filename if file is None else (file, *filename)) > 1:
            raise click.UsageError("give one file; several manifests can be its documents")
        self.file, self.namespace, self._group = next(iter(files), None), namespace, group
        lists = {
            key: flags.pop(key) for key in ("allow_ids", "deny_ids", "allow_types", "deny_types")
        }
        self._conditions = {
            "tolerations": tolerations,
            "devices": DeviceFilter(**lists) if any(lists.values()) else None,
            "budget": budget,
            "namespace": namespace,
        }
        # `--gpu 0` is an amount, and a flag that was left out is not.
        self._unit = unit = {key: v for key, v in flags.items() if v or type(v) is int}
        if flags["gpu_model"] is not None:
            unit.setdefault("gpu", 1)
        if unit.keys() & {"rdma_group", "rdma_fabric"}:
            unit["rdma"] = True

    def read(self) -> tuple[list[Ask | None], AskOptions]:
        """The SDK's arguments: one ask for each request, and keywords for them all."""
        if self.file is None:
            if not self._unit:
                raise click.UsageError("give a manifest or an SDL file, or amounts such as --gpu 8")
            if self._group:
                raise click.UsageError("--group picks a group from a file")
            return [None], cast("AskOptions", self._unit | self._conditions)
        if self._unit:
            raise click.UsageError("give a file or amounts such as --gpu, not both")
        from rackfit_server.cli.options.deployment import read_deployment

        asks, manifest, window = read_deployment(self.file, self._group, self.namespace)
        more = {"kubernetes": manifest, "reclamation_window": window}
        return asks, cast("AskOptions", self._conditions | more)

    def read_one(self) -> tuple[Ask | None, AskOptions]:
        asks, options = self.read()
        if len(asks) > 1:
            raise click.UsageError(f"{self.file} has {len(asks)} groups; pick one with --group")
        return asks[0], options

    def as_typed(self) -> AbstractContextManager[None]:
        return naming(_FLAGS, self.file)


def _toleration(text: str) -> Toleration:
    """KEY[=VALUE][:EFFECT], as `kubectl taint` writes it. `*` is every key."""
    taint, _, effect = text.strip().partition(":")
    key, equals, value = taint.partition("=")
    if not key:
        raise InvalidRequestError(f"{text!r} is not KEY[=VALUE][:EFFECT] or *")
    operator, effect = "Equal" if equals else "Exists", taint_effect(effect)
    return Toleration(key="" if key == "*" else key, operator=operator, value=value, effect=effect)


def _amount(flag: str, metavar: str, parse: Callable[[str], int], help_text: str) -> Decorator:
    def checked(text: str) -> str:
        parse(text)
        return text

    return click.option(flag, metavar=metavar, callback=parsed_by(checked), help=help_text)


def _devices(flag: str, help_text: str) -> Decorator:
    field = flag.removeprefix("--").replace("-gpu-", "_")
    return repeatable(flag, field, metavar="LIST", help=help_text, parse=join_commas)


def _volumes(texts: tuple[str, ...]) -> list[Volume]:
    return [Volume(storage_class=name, size=size) for name, size in pairs(texts, "CLASS=SIZE")]


asking_options = bundle(
    "asking",
    Asking,
    click.argument("file", required=False, type=ANY_PATH),
    click.option("--filename", "-f", type=ANY_PATH, multiple=True, hidden=True),
    click.option("--group", metavar="NAME", help="Take only this group of the file."),
    click.option(
        "--replicas",
        type=click.IntRange(1, limits.REPLICAS),
        metavar="N",
        help="Amounts are for each.  [default: 1]",
    ),
    _amount("--cpu", "CORES", parse_cpu, "Such as 4, 0.5 or 500m."),
    _amount("--memory", "SIZE", parse_size, "Such as 64Gi."),
    _amount("--storage", "SIZE", parse_size, "Ephemeral storage."),
    click.option(
        "--gpu", type=_COUNT, metavar="N", help="[default: 1 with a model or share, else 0]"
    ),
    repeatable(
        "--gpu-model",
        parse=lambda texts: split_commas(texts) if texts else None,
        metavar="MODEL",
        help="Such as h100 or nvidia/a100/80Gi/sxm. Any one given will do.",
    ),
    _amount("--gpu-memory", "SIZE", parse_size, "Share each GPU: only this much memory."),
    _amount("--gpu-share", "PART", parse_share, "Share each GPU: such as 25% or 0.25."),
    click.option("--mix-gpus", is_flag=True, help="Let the GPUs be of several kinds."),
    repeatable(
        "--resource",
        "resources",
        metavar="NAME=AMOUNT",
        parse=lambda texts: dict(pairs(texts, "NAME=AMOUNT")),
        help="Any other resource, such as hugepages-2Mi=1Gi.",
    ),
    repeatable(
        "--selector",
        "-l",
        metavar="LABELS",
        help="Node labels, as kubectl takes them.",
        parse=join_commas,
    ),
    click.option("--within", metavar="LABEL", help="Stay inside one domain of this node label."),
    click.option("--prefer", metavar="LABEL", help="Do so only if there is room."),
    click.option(
        "--slice-size",
        type=click.IntRange(1, limits.REPLICAS),
        metavar="N",
        help="Cut the replicas into slices of this many.",
    ),
    click.option("--slice-within", metavar="LABEL", help="Keep each slice inside one domain."),
    click.option("--rdma", is_flag=True, help="Take RDMA adapters in proportion to the GPUs."),
    click.option(
        "--rdma-group", metavar="NAME", help="Use RDMA, on distinct nodes of one network."
    ),
    click.option(
        "--rdma-fabric",
        type=click.Choice(["infiniband", "ib", "roce"], case_sensitive=False),
        help="Use RDMA, on this fabric.",
    ),
    click.option("--cpu-arch", metavar="ARCH", help="Such as amd64 or arm64."),
    repeatable(
        "--volume",
        "volumes",
        metavar="CLASS=SIZE",
        parse=_volumes,
        help="A persistent volume, or one of class ram.",
    ),
    repeatable(
        "--require",
        "requirements",
        metavar="KEY=VALUE",
        parse=mapping,
        help="An attribute that the provider must declare.",
    ),
    click.option("--leased-ips", type=_COUNT, metavar="N", help="Addresses for the whole group."),
    click.option(
        "--namespace", "-n", metavar="NAME", help="For pods that name none.  [default: default]"
    ),
    repeatable(
        "--tolerate",
        "tolerations",
        metavar="TAINT",
        parse=lambda texts: list(map(_toleration, texts)),
        help="KEY[=VALUE][:EFFECT], or * for every taint.",
    ),
    _devices("--allow-gpu-ids", "Use only these devices."),
    _devices("--deny-gpu-ids", "Never use these devices."),
    _devices("--allow-gpu-types", "Use only these types, such as A100,H100."),
    _devices("--deny-gpu-types", "Never use these types."),
    budget_option,
)
