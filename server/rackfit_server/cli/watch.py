"""`rackfit watch`."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing

import click

from rackfit import Change, Client, RackfitError, Reservation, Snapshot
from rackfit_common.replay import Held, Replay
from rackfit_proto.rackfit.v1.service_pb2 import WatchResponse
from rackfit_server.cli.options.local import following
from rackfit_server.cli.options.target import Target, target_options
from rackfit_server.cli.terminal import warn
from rackfit_server.cli.views import words
from rackfit_server.cli.views.as_json import exact, print_json
from rackfit_server.cli.views.cluster import cluster_view, heading, storage_table
from rackfit_server.cli.views.holds import reservation_table
from rackfit_server.cli.views.nodes import node_table
from rackfit_server.cli.views.text import prose, show, styled


@click.command()
@click.option(
    "--json", "as_json", is_flag=True, help="Print each event as a line of protobuf JSON."
)
@click.option("--full", is_flag=True, help="Print JSON with labels, pods and objects too.")
@target_options
def watch(as_json: bool, full: bool, target: Target) -> None:
    """Follow a cluster as it changes: all of it, then what changed.

    It reconnects and resumes until you stop it.
    """
    printer = _Printer()
    with (
        following(target.origins) if target.origins else target.connection.client() as client,
        closing(_events(client, full)) as events,
    ):
        for event in events:
            if not (as_json or full):
                printer.print(printer.replay.apply(event))
            elif not event.HasField("heartbeat"):
                print_json(exact(event), one_line=True)


def _events(client: Client, full: bool) -> Generator[WatchResponse, None, None]:
    lost = False

    def on_lost(error: RackfitError) -> None:
        nonlocal lost
        if not lost:
            warn(f"{error}; reconnecting")
        lost = True

    with client.watch(full=full, on_lost=on_lost) as events:
        for event in events:
            if lost:
                click.echo("Reconnected.", err=True)
                lost = False
            yield event


class _Printer:
    def __init__(self) -> None:
        self.replay = Replay()
        self._reservations: dict[str, bytes] = {}
        self._troubled = False

    def print(self, change: Change | None) -> None:
        if change is None:
            return
        held = self.replay.held
        if change.reset:
            snapshot = held.snapshot()
            show([*cluster_view(snapshot), ""])
        else:
            snapshot = held.select([*change.nodes, *self._touched(change, held)]).snapshot()
            show([*self._changed(change, snapshot), ""])
        self._troubled = bool(words.trouble(snapshot.info.source))
        self._reservations = dict(held.reservations)

    def _touched(self, change: Change, held: Held) -> list[str]:
        """The nodes that the changed reservations held, and those that they now hold."""
        return [
            hold.node
            for name in (*change.reservations, *change.removed_reservations)
            for kept in (self._reservations, held.reservations)
            for hold in Reservation.FromString(kept.get(name, b"")).holds
        ]

    def _changed(self, change: Change, part: Snapshot) -> Iterator[str]:
        yield styled(f"{time.strftime('%X')} revision {change.header.revision}", bold=True).text
        if change.info or self._troubled or words.trouble(part.info.source):
            yield from heading(part)
        if change.removed_nodes:
            yield from prose(", ".join(change.removed_nodes), "Removed: ")
        if change.removed_reservations:
            yield from prose(", ".join(change.removed_reservations), "Reservations ended: ")
        if change.reservations:
            yield from reservation_table([part.reservations[n] for n in change.reservations])
        yield from node_table(part)
        if change.pools:
            yield from storage_table(part) or ["There are no storage pools."]
