"""Asking what fits."""

from collections.abc import Iterable, Mapping
from typing import Unpack

from rackfit._calls import BaseClient, Plan
from rackfit._status import from_code
from rackfit_common import limits
from rackfit_common.asks import Ask, native
from rackfit_common.copies import clone
from rackfit_common.errors import InvalidRequestError, RackfitError
from rackfit_common.requests import AskOptions, FitOptions, fill, fit_request, names, search_time
from rackfit_proto.rackfit.v1 import service_pb2 as api
from rackfit_proto.rackfit.v1.advice_pb2 import NodePool
from rackfit_proto.rackfit.v1.fit_pb2 import RANK_UNSPECIFIED, Rank


def fit(
    client: BaseClient,
    ask: Ask | api.FitRequest | None = None,
    *,
    timeout: float | None = None,
    **options: Unpack[FitOptions],
) -> Plan[api.FitResponse]:
    """Say whether each group fits, where, and if not, why. A refusal is a reply, not an error."""
    request = _fit_request(client, ask, options)
    return client._call("Fit", request, timeout, search_time(request))


def fit_batch(
    client: BaseClient, requests: Iterable[api.FitRequest], *, timeout: float | None = None
) -> Plan[list[api.FitResponse | RackfitError]]:
    """Answer many requests made by `fit_request`. A bad one gets an error in its place."""
    waiting = [_fit_request(client, request, {}) for request in requests]
    results: list[api.FitResponse | RackfitError] = []
    for start in range(0, len(waiting), limits.BATCH):
        batch = waiting[start : start + limits.BATCH]
        # Few requests search at all, so only budgets that the caller chose are added up.
        chosen = sum(search_time(each) for each in batch if each.HasField("budget"))
        work = max(chosen, *map(search_time, batch))
        reply: api.FitBatchResponse = yield from client._call(
            "FitBatch", api.FitBatchRequest(requests=batch), timeout, work
        )
        results += [
            from_code(each.error.code, each.error.message)
            if each.HasField("error")
            else each.response
            for each in reply.results
        ]
    return results


def advise(
    client: BaseClient,
    ask: Ask | api.FitRequest | None = None,
    *,
    pools: Iterable[NodePool] = (),
    timeout: float | None = None,
    **options: Unpack[FitOptions],
) -> Plan[api.AdviseResponse]:
    """Answer as `fit` does, with headroom, requests that would fit, and nodes of `pools` to add."""
    request = _fit_request(client, ask, options)
    advice = api.AdviseRequest(fit=request, pools=pools)
    return client._call("Advise", advice, timeout, search_time(request))


def screen(
    client: BaseClient,
    ask: Ask | None = None,
    *,
    explain: str | Iterable[str] = (),
    clusters: str | Iterable[str] = (),
    attributes: Mapping[str, str] | None = None,
    rank: Rank.ValueType = RANK_UNSPECIFIED,
    top: int = 0,
    check_bid: bool = False,
    timeout: float | None = None,
    **options: Unpack[AskOptions],
) -> Plan[api.ScreenResponse]:
    """Judge every cluster. Those named in `explain` come with their placements or reasons.

    `clusters` and `attributes` narrow the fleet. `top` and `rank` ask for the best `candidates`.
    """
    request = api.ScreenRequest(
        explain=names(explain), clusters=names(clusters), rank=rank, top=top, check_bid=check_bid
    )
    for key, value in (attributes or {}).items():
        request.attributes.add(key=key, value=value)
    fill(request, ask, options)
    return client._call("Screen", request, timeout, search_time(request))


def compile_sdl(
    client: BaseClient, sdl: str, *, timeout: float | None = None
) -> Plan[api.CompileSdlResponse]:
    """Compile the text of an SDL file to its GroupSpecs, manifest and version hash."""
    return client._call("CompileSdl", api.CompileSdlRequest(sdl=sdl), timeout)


def _fit_request(
    client: BaseClient, ask: Ask | api.FitRequest | None, options: FitOptions
) -> api.FitRequest:
    if not isinstance(ask := native(ask), api.FitRequest):
        request = fit_request(ask, **options)
    elif options:
        raise InvalidRequestError(f"a FitRequest is whole, so leave out {', '.join(options)}")
    else:
        request = ask
    if client.cluster_name and request.WhichOneof("target") is None:
        if request is ask:
            request = clone(request)
        request.cluster_name = client.cluster_name
    return request
