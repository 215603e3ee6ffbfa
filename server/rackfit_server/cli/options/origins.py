"""Where a cluster is read from when there is no server.

The readers are imported late, so that a call to a server does not wait for them.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rackfit import Snapshot
from rackfit_common import limits
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    SOURCE_KIND_FILE,
    SOURCE_KIND_KUBERNETES,
    Header,
    Source,
)
from rackfit_server.cli.progress import progress
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.model import DEFAULT_CLUSTER, Inventory

if TYPE_CHECKING:
    from rackfit_server.sources.files import FileSource
    from rackfit_server.sources.kubernetes.settings import KubernetesSettings
    from rackfit_server.sources.kubernetes.source import KubernetesSource


@dataclass(frozen=True)
class FileOrigin:
    path: str
    assume_empty: bool
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Further KubernetesSettings."""
    namespace = ""

    @property
    def described(self) -> Source:
        return Source(kind=SOURCE_KIND_FILE, origin=self.path)

    def read(self) -> Inventory:
        from rackfit_server.sources.files import read_inventory

        with progress(f"Reading {self.path}"):
            return read_inventory(self.path, self._settings())

    def source(self) -> "FileSource":
        from rackfit_server.sources.files import FileSource

        source = FileSource(self.path, self._settings())
        with progress(f"Reading {self.path}"):
            source.load()
        return source

    def _settings(self) -> "KubernetesSettings":
        from rackfit_server.sources.kubernetes.settings import KubernetesSettings

        return KubernetesSettings(assume_empty=self.assume_empty, **self.settings)


@dataclass(frozen=True)
class KubernetesOrigin:
    kubeconfig: Path | None
    context: str | None
    settings: Mapping[str, Any] = field(default_factory=dict)
    path = None

    @property
    def described(self) -> Source:
        return Source(kind=SOURCE_KIND_KUBERNETES, origin=self._source.origin)

    @property
    def namespace(self) -> str:
        """The context's, which kubectl would give to objects that name none."""
        return self._source.namespace

    def read(self) -> Inventory:
        import asyncio

        with progress(f"Reading {self._source.origin}"):
            inventory = asyncio.run(self._source.read())
            check_inventory(inventory)
        return inventory

    def source(self) -> "KubernetesSource":
        return self._source

    @cached_property
    def _source(self) -> "KubernetesSource":
        from rackfit_server.sources.kubernetes.settings import KubernetesSettings
        from rackfit_server.sources.kubernetes.source import KubernetesSource

        settings = KubernetesSettings(
            kubeconfig=self.kubeconfig, context=self.context, **self.settings
        )
        return KubernetesSource(settings)


Origin = FileOrigin | KubernetesOrigin


def cluster_named(name: str) -> str:
    """A context's name or a file's, as far as a cluster may have it."""
    return re.sub(r"[^!-~]", "-", name)[: limits.NAME_LENGTH]


def named_paths(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The clusters that --inventory gives. A folder with no name may hold several."""
    for text in texts:
        name, equals, path = text.partition("=")
        named = equals and name and "/" not in name and not os.path.exists(text)  # noqa: PTH110
        if not (path if named else text):
            raise click.UsageError(f"--inventory {text!r} names no file")
        if named:
            yield name, path
        elif text != "-" and os.path.isdir(text):  # noqa: PTH112
            from rackfit_server.sources.folders import clusters_in

            entries = clusters_in(Path(text)) or {DEFAULT_CLUSTER: Path(text)}
            yield from ((cluster_named(name), str(entry)) for name, entry in entries.items())
        else:
            yield DEFAULT_CLUSTER, text


def as_operator(config_file: Path | None) -> dict[str, Any]:
    """The KubernetesSettings that stand in for Akash's inventory operator."""
    from rackfit_server.app.config_file import read_config
    from rackfit_server.sources.kubernetes.operator_config import OperatorConfig

    config = read_config(OperatorConfig, config_file) if config_file else None
    return {"akash_operator": True, "operator_config": config}


def read_snapshot(name: str, origin: Origin) -> Snapshot:
    inventory = origin.read()
    info, header = inventory.info(), Header(cluster_name=name)
    info.source.CopyFrom(origin.described)
    return Snapshot.of(inventory.cluster, inventory.details, (), info, header, inventory.objects)
