"""Releasing the pods that wait at rackfit's scheduling gate, each to the node that it is given."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from rackfit_common.errors import InvalidRequestError, RackfitError
from rackfit_server.kubernetes import landing
from rackfit_server.kubernetes.allocations import volume_claims
from rackfit_server.kubernetes.landing import GatedPod, Pods
from rackfit_server.kubernetes.objects import Pod
from rackfit_server.kubernetes.requests import pod_requests
from rackfit_server.model import traits
from rackfit_server.sources.kubernetes.api import Api, Item
from rackfit_server.sources.kubernetes.connection import ApiError, describe
from rackfit_server.sources.kubernetes.settings import KubernetesSettings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_CHECK_RIGHTS_SECONDS = 60.0
_AT_ONCE = 16

Assign = Callable[[Sequence[GatedPod], Pods], Awaitable[Mapping[str, str]]]
"""Gives each pod's node by its uid, or "" for any node. A pod that is left out must wait."""


class _Waiting(NamedTuple):
    pod: GatedPod
    version: str
    other_gates: list[Any]
    terms: list[Any]


class Gatekeeper:
    """Every replica runs one. They agree on each pod's node, so any of them may release it."""

    def __init__(
        self, settings: KubernetesSettings, assign: Assign, is_able: Callable[[bool], None]
    ) -> None:
        """`is_able` is told whether it has the right to release pods."""
        self._settings, self._assign, self._is_able = settings, assign, is_able
        self._error = ""

    async def run(self) -> None:
        while True:
            try:
                api = Api(self._settings, unbound=True)
                async with aclosing(api), asyncio.TaskGroup() as tasks:
                    queue = _Queue(api)
                    tasks.create_task(self._check_rights(api))
                    tasks.create_task(queue.follow())
                    tasks.create_task(self._release_all(queue))
            except Exception as failure:
                self._complain(describe(failure))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _check_rights(self, api: Api) -> None:
        while True:
            try:
                # Rights are checked before the name is, and no pod can have this one.
                await api.patch_pod("default/rackfit_probe", {"metadata": {}})
            except ApiError as error:
                self._is_able(error.code != HTTPStatus.FORBIDDEN)
                if error.code == HTTPStatus.FORBIDDEN:
                    self._complain("rackfit may not patch pods, so it prints affinity and no gate")
            await asyncio.sleep(_CHECK_RIGHTS_SECONDS)

    async def _release_all(self, queue: "_Queue") -> None:
        while True:
            await queue.changed.wait()
            queue.changed.clear()
            if not (waiting := list(queue.waiting.values())):
                continue
            try:
                nodes = await self._assign([each.pod for each in waiting], queue)
            except RackfitError as error:
                self._complain(str(error))
                nodes = {}
            ready = [each for each in waiting if each.pod.uid in nodes]
            done: list[bool] = []
            for start in range(0, len(ready), _AT_ONCE):
                batch = ready[start : start + _AT_ONCE]
                done += await asyncio.gather(
                    *(self._release(queue, w, nodes[w.pod.uid]) for w in batch)
                )
            if sum(done) < len(waiting):
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, queue.changed.set)
                await asyncio.sleep(_RETRY_SECONDS / 10)
            else:
                self._error = ""

    async def _release(self, queue: "_Queue", waiting: _Waiting, node: str) -> bool:
        spec: dict[str, Any] = {"schedulingGates": waiting.other_gates or None}
        if node:
            terms = landing.narrowed(waiting.terms, [landing.named_node(node)])
            spec["affinity"] = {"nodeAffinity": {landing.REQUIRED: {"nodeSelectorTerms": terms}}}
        patch = {"metadata": {"resourceVersion": waiting.version}, "spec": spec}
        try:
            await queue.api.patch_pod(waiting.pod.key, patch)
        except ApiError as error:
            if node and error.code == HTTPStatus.UNPROCESSABLE_ENTITY:
                return await self._release(queue, waiting, "")
            # If the pod has changed or gone, the watch is about to say so.
            if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                self._complain(f"a pod cannot be patched ({error.code}); rackfit needs that verb")
                await asyncio.sleep(error.wait)
                return False
        if queue.waiting.get(waiting.pod.key) is waiting:
            del queue.waiting[waiting.pod.key]
        return True

    def _complain(self, error: str) -> None:
        if error != self._error:
            log.warning("gated pods cannot be released", extra={"error": error})
        self._error = error


class _Queue:
    """The pods that have no node. Implements landing.Pods."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.waiting: dict[str, _Waiting] = {}
        self.changed = asyncio.Event()
        self._unbound: dict[str, str] = {}

    async def follow(self) -> None:
        token = ""
        while True:
            page = await self.api.page(Pod, token)
            for item in page.items:
                self._put(item)
            if not (token := page.next_page):
                break
        version = page.version
        while True:
            async with aclosing(self.api.watch(Pod, version)) as changes:
                async for item in changes:
                    version = item.version or version
                    self._put(item)
            await asyncio.sleep(_RETRY_SECONDS / 10)

    async def gone(self, pods: Mapping[str, str]) -> Collection[str]:
        found = []
        for uid, key in pods.items():
            if self._unbound.get(key) != uid:
                pod = await self.api.get_pod(key)
                if not pod or pod.metadata.uid != uid or pod.finished:
                    found.append(uid)
        return found

    def _put(self, item: Item) -> None:
        self._unbound.pop(item.key, None)
        self.waiting.pop(item.key, None)
        if not item.key or item.json is None:
            return
        raw = msgspec.json.decode(item.json)
        spec, self._unbound[item.key] = raw["spec"], raw["metadata"]["uid"]
        gates = spec.get("schedulingGates") or []
        if len(others := [gate for gate in gates if gate["name"] != landing.GATE]) < len(gates):
            required = spec.get("affinity", {}).get("nodeAffinity", {}).get(landing.REQUIRED, {})
            pod = _gated(item, self._unbound[item.key])
            terms = required.get("nodeSelectorTerms") or []
            self.waiting[item.key] = _Waiting(pod, item.version, others, terms)
            self.changed.set()


def _gated(item: Item, uid: str) -> GatedPod:
    """One that cannot be read claims nothing, and is released all the same."""
    try:
        pod = msgspec.json.decode(item.json or b"", type=Pod)
        reservation, unit = landing.claimed_unit(pod.metadata) or ("", 0)
        requests = landing.claim_requests(pod, pod_requests(pod.spec, pod.status))
        mounts = map(traits.mounts, volume_claims(pod.spec, pod.metadata.name))
        labels = pod.metadata.labels | dict.fromkeys(mounts, "")
        return GatedPod(item.key, uid, reservation, unit, requests, labels)
    except (msgspec.ValidationError, InvalidRequestError):
        return GatedPod(item.key, uid, "", 0, {}, {})
