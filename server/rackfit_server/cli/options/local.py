"""Clients with no server. The engine is imported late, so that calls to a server do not wait."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rackfit import Client
from rackfit_server.cli.options.origins import Origin
from rackfit_server.cli.progress import paused, progress
from rackfit_server.cli.terminal import warn
from rackfit_server.inventory.model import overriding

if TYPE_CHECKING:
    from rackfit_server.local.service import Service

# There is no server to give up on, and a search has its budget.
_TIMEOUT_SECONDS = 86400.0


@contextmanager
def reading(
    origins: Mapping[str, Origin], provider_config: Path | None, to_ask: bool
) -> Iterator[Client]:
    """A client of clusters that are read once. Questions need the kernel and the sources' notes."""
    inventories = {name: origin.read() for name, origin in origins.items()}
    for name, inventory in inventories.items() if to_ask else ():
        for note in inventory.notes:
            warn(f"{origins[name].described.origin}: {note}")
    if provider_config:
        from rackfit_server.formats.provider_file import read_provider_file

        terms = read_provider_file(provider_config)
        for name, inventory in inventories.items():
            inventories[name] = replace(inventory, terms=overriding(inventory.terms, terms))
    with _opened(to_ask) as (service, client):
        for name, inventory in inventories.items():
            with progress(f"Loading {name}"):
                service.show(name, inventory, origins[name].described)
        yield client


@contextmanager
def following(origins: Mapping[str, Origin]) -> Iterator[Client]:
    """A client of one cluster, which is kept current."""
    ((name, origin),) = origins.items()
    source = origin.source()
    with _opened(to_ask=False) as (service, client):
        service.follow(name, source, origin.described)
        yield client


@contextmanager
def _opened(to_ask: bool) -> Iterator[tuple["Service", Client]]:
    # numba builds a great many objects that last until exit. Collecting among them is wasted.
    gc.disable()
    try:
        from rackfit_server.fit.warmup import warm_up
        from rackfit_server.local.channels import Channel
        from rackfit_server.local.service import Service

        if to_ask:
            with progress("Loading the fit kernel"):
                warm_up(_before_compiling)
    finally:
        gc.freeze()
        gc.enable()
    with closing(Service()) as service:
        channel: Any = Channel(service)
        yield service, Client(channel=channel, timeout=_TIMEOUT_SECONDS)


def _before_compiling() -> None:
    gc.enable()
    with paused():
        click.echo("Compiling the fit kernel. This happens once.", err=True)
