"""What a command asks about: a server's clusters, or those that it reads here instead."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from rackfit import Client
from rackfit_common.errors import NotFoundError
from rackfit_server.cli.options.bundles import bundle
from rackfit_server.cli.options.connection import CLUSTER_OPTION, SERVER_OPTIONS, Connection
from rackfit_server.cli.options.local import reading
from rackfit_server.cli.options.origins import (
    FileOrigin,
    KubernetesOrigin,
    Origin,
    as_operator,
    cluster_named,
    named_paths,
)
from rackfit_server.cli.options.values import ANY_PATH, FILE, assume_empty_option
from rackfit_server.cli.plugin import AS_PLUGIN
from rackfit_server.cli.progress import progress
from rackfit_server.cli.views.as_json import print_json, spelt_out
from rackfit_server.cli.views.text import show
from rackfit_server.inventory.model import DEFAULT_CLUSTER


class Target:
    def __init__(
        self,
        assume_empty: bool,
        kubernetes: bool,
        kubeconfig: Path | None,
        context: tuple[str, ...],
        inventory: tuple[str, ...] = (),
        **server: Any,
    ) -> None:
        """A command that has no --cluster is about the whole fleet."""
        self.connection, self._whole_fleet = Connection(**server), "cluster" not in server
        self.assume_empty, self._inventory = assume_empty, inventory
        self._kubernetes, self._kubeconfig, self._contexts = kubernetes, kubeconfig, context
        self._provider_config: Path | None = None

    def named(self) -> Iterator[tuple[str, Origin]]:
        for name, path in named_paths(self._inventory):
            yield name, FileOrigin(path, self.assume_empty)
        for context in dict.fromkeys(self._contexts):
            if not context:
                raise click.UsageError("--context names no context")
            yield cluster_named(context), KubernetesOrigin(self._kubeconfig, context)
        if (self._kubernetes or self._kubeconfig) and not self._contexts:
            yield DEFAULT_CLUSTER, KubernetesOrigin(self._kubeconfig, None)

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """The clusters to read, picked as a server would. With none, the command asks a server."""
        if self.assume_empty and not self._inventory:
            raise click.UsageError("--assume-empty goes with --inventory")
        connection, origins = self.connection, dict[str, Origin]()
        for name, origin in self.named():
            if connection.server:
                given = "--inventory" if origin.path else "a Kubernetes cluster"
                raise click.UsageError(f"give {given} or --server, not both")
            if name in origins:
                raise click.UsageError(f"two sources feed the cluster {name!r}; write NAME=FILE")
            origins[name] = origin
        served = connection.server or connection.cluster or os.environ.get("RACKFIT_SERVER")
        if not (origins or served) and click.get_current_context().obj == AS_PLUGIN:
            return {DEFAULT_CLUSTER: KubernetesOrigin(None, None)}
        if self._whole_fleet or not origins:
            return origins
        name = connection.cluster or (next(iter(origins)) if len(origins) == 1 else DEFAULT_CLUSTER)
        if name not in origins:
            raise NotFoundError(
                f"nothing given feeds the cluster {name!r}; --cluster can be {', '.join(origins)}"
            )
        return {name: origins[name]}

    @property
    def origin(self) -> Origin | None:
        """For a command about one cluster."""
        return next(iter(self.origins.values()), None)

    def check_standard_input(self, *other_files: str | None) -> None:
        if [*other_files, *(origin.path for origin in self.origins.values())].count("-") > 1:
            raise click.UsageError("only one file can be `-`, the standard input")

    def as_a_provider(self, provider_config: Path | None, operator_config: Path | None) -> None:
        """See the cluster as Akash's inventory operator shows it to a provider."""
        if not self.origins:
            flag = "--provider-config" if provider_config else "--operator-config"
            raise click.UsageError(f"a server has its own settings: give {flag} to it")
        settings, self._provider_config = as_operator(operator_config), provider_config
        self.origins = {name: replace(o, settings=settings) for name, o in self.origins.items()}

    @contextmanager
    def client(self, step: str = "Searching", *, to_ask: bool = True) -> Iterator[Client]:
        origins, config = self.origins, self._provider_config
        opened = reading(origins, config, to_ask) if origins else self.connection.client()
        with progress(step), opened as client:
            yield client

    def print(self, response: Any, view: Callable[[Any], list[str]], as_json: bool) -> None:
        # Only a server's revision means anything afterwards.
        if self.origins:
            response.ClearField("header")
        if as_json:
            print_json(spelt_out(response))
        else:
            show(view(response))

    def aimed(self, commands: Iterable[str]) -> list[str]:
        """kubectl must reach the cluster that was read, which may not be its current one."""
        flags = []
        if isinstance(origin := self.origin, KubernetesOrigin):
            flags += [f"--kubeconfig={origin.kubeconfig}"] * bool(origin.kubeconfig)
            flags += [f"--context={origin.context}"] * bool(origin.context)
        return [" ".join([command, *map(shlex.quote, flags)]) for command in commands]


_KUBERNETES = (
    assume_empty_option,
    click.option(
        "--kubernetes", is_flag=True, help="Read the cluster that kubectl would, with no server."
    ),
    click.option("--kubeconfig", type=FILE, help="Implies --kubernetes.  [default: as kubectl]"),
    click.option(
        "--context",
        multiple=True,
        metavar="NAME",
        help="Implies --kubernetes. Each context is a cluster of that name.",
    ),
)
_INVENTORY = click.option(
    "--inventory",
    "-i",
    multiple=True,
    type=ANY_PATH,
    metavar="[NAME=]PATH",
    help="Work on a file or a folder, with no server. Repeat it for several; - is standard input.",
)

target_options = bundle("target", Target, _INVENTORY, *_KUBERNETES, CLUSTER_OPTION, *SERVER_OPTIONS)
"""For a command about one cluster that can do without a server. It gets `target: Target`."""
fleet_options = bundle("target", Target, _INVENTORY, *_KUBERNETES, *SERVER_OPTIONS)
"""The same, less --cluster."""
put_options = bundle("target", Target, *_KUBERNETES, CLUSTER_OPTION, *SERVER_OPTIONS)
"""The same, less --inventory."""
