"""The client that blocks."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from rackfit._calls import TRY_ELSEWHERE, Attempt, BaseClient, Connected, Plan
from rackfit._mirror import Mirror
from rackfit._operations import inventory, maps, plans, questions, reservations, streams
from rackfit._status import translate
from rackfit._watch import FleetWatch, Watch
from rackfit_common.errors import RackfitError, UnavailableError
from rackfit_common.replay import Replay
from rackfit_common.snapshot import Snapshot

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    operation: Callable[Concatenate[BaseClient, P], Plan[R]],
) -> Callable[Concatenate["Client", P], R]:
    @wraps(operation)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> R:
        plan = operation(client, *args, **kwargs)
        try:
            attempt = next(plan)
            while True:
                try:
                    reply = client._make(attempt)
                except RackfitError as error:
                    attempt = plan.throw(error)
                else:
                    attempt = plan.send(reply)
        except StopIteration as done:
            result: R = done.value
            return result

    return method


class Client(Connected[grpc.Channel]):
    """Calls one rackfit server, or whichever of its replicas answers. Threads may share it."""

    _transport = grpc

    put_cluster = _blocking(inventory.put_cluster)
    update_nodes = _blocking(inventory.update_nodes)
    delete_cluster = _blocking(inventory.delete_cluster)
    report_node = _blocking(inventory.report_node)
    get_cluster = _blocking(inventory.get_cluster)
    list_clusters = _blocking(inventory.list_clusters)
    query_cluster = _blocking(inventory.query_cluster)
    query_node = _blocking(inventory.query_node)
    get_status = _blocking(inventory.get_status)
    fit = _blocking(questions.fit)
    fit_batch = _blocking(questions.fit_batch)
    screen = _blocking(questions.screen)
    advise = _blocking(questions.advise)
    explain_pod = _blocking(plans.explain_pod)
    plan_drain = _blocking(plans.plan_drain)
    make_room = _blocking(plans.make_room)
    get_usage = _blocking(plans.get_usage)
    get_map = _blocking(maps.get_map)
    get_node = _blocking(maps.get_node)
    compile_sdl = _blocking(questions.compile_sdl)
    reserve = _blocking(reservations.reserve)
    renew = _blocking(reservations.renew)
    confirm = _blocking(reservations.confirm)
    release = _blocking(reservations.release)
    get_reservation = _blocking(reservations.get_reservation)
    list_reservations = _blocking(reservations.list_reservations)
    watch = streams.then(streams.watch, Watch)
    watch_clusters = streams.then(streams.watch_clusters, FleetWatch)
    mirror = streams.then(streams.mirror, Mirror)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, ending any call or watch still open."""
        for channel in self._replicas.close():
            channel.close()

    def _make(self, attempt: Attempt) -> Any:
        address, method, request, timeout, metadata = attempt
        link, failed = self._replicas.borrow(address), False
        try:
            reply = link.methods[method](request, timeout=timeout, metadata=metadata)
            return _first_snapshot(reply) if method == "Watch" else reply
        except grpc.RpcError as failure:
            error = translate(failure, address)
            failed = isinstance(error, TRY_ELSEWHERE)
            raise error from failure
        finally:
            for channel in self._replicas.give_back(link, failed=failed):
                channel.close()


def _first_snapshot(call: Any) -> Snapshot:
    replay = Replay()
    try:
        for event in call:
            if replay.apply(event):
                return replay.held.snapshot()
    finally:
        call.cancel()
    raise UnavailableError("the stream ended early")
