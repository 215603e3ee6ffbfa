"""--inventory: clusters read from files, in place of a server."""

import os
from dataclasses import dataclass

import click

from rackfit import Snapshot
from rackfit._errors import NotFoundError
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_FILE, ClusterInfo, Header, Source
from rackfit_server.cli.connection import Connection, bundle
from rackfit_server.inventory.model import DEFAULT_CLUSTER, Inventory

assume_empty_option = click.option(
    "--assume-empty", is_flag=True, help="Read a Kubernetes dump with no pods as idle nodes."
)


@dataclass(frozen=True)
class Files:
    inventory: tuple[str, ...]
    assume_empty: bool

    def paths(self, connection: Connection) -> dict[str, str]:
        """Each cluster's file, by name. With none, the command asks a server."""
        if self.inventory and connection.server:
            raise click.UsageError("give --inventory or --server, not both")
        if self.assume_empty and not self.inventory:
            raise click.UsageError("--assume-empty goes with --inventory")
        paths = {}
        for text in self.inventory:
            name, path = name_and_path(text)
            if name in paths:
                raise click.UsageError(f"two files feed the cluster {name!r}; write NAME=FILE")
            paths[name] = path
        return paths

    def chosen(self, connection: Connection) -> tuple[str, str] | None:
        """The name and file of the cluster that --cluster picks, as a server would pick it."""
        paths = self.paths(connection)
        if not paths:
            return None
        name = connection.cluster or (next(iter(paths)) if len(paths) == 1 else DEFAULT_CLUSTER)
        if name not in paths:
            raise NotFoundError(
                f"no --inventory feeds the cluster {name!r}; --cluster can be {', '.join(paths)}"
            )
        return name, paths[name]


def name_and_path(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    if not equals or not name or "/" in name or os.path.exists(text):  # noqa: PTH110
        name, path = DEFAULT_CLUSTER, text
    if not path:
        raise click.UsageError(f"--inventory {text!r} names no file")
    return name, path


def read_file(path: str, assume_empty: bool) -> Inventory:
    # Imported here so that a call to a server does not wait for the readers.
    from rackfit_server.sources.files import read_inventory
    from rackfit_server.sources.kubernetes.settings import KubernetesSettings

    return read_inventory(path, KubernetesSettings(assume_empty=assume_empty))


def as_snapshot(inventory: Inventory, name: str, path: str) -> Snapshot:
    info = ClusterInfo(
        source=Source(kind=SOURCE_KIND_FILE, origin=path),
        terms=inventory.terms,
        usage_unknown=inventory.usage_unknown,
        notes=inventory.notes,
    )
    return Snapshot.of(inventory.cluster, inventory.details, (), info, Header(cluster_name=name))


def one_standard_input(*paths: str | None) -> None:
    if paths.count("-") > 1:
        raise click.UsageError("only one file can be `-`, the standard input")


file_options = bundle(
    "files",
    Files,
    click.option(
        "--inventory",
        "-i",
        multiple=True,
        metavar="[NAME=]FILE",
        help="Work on a file, with no server. Repeat it for several; - is standard input.",
    ),
    assume_empty_option,
)
