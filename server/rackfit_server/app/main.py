"""Putting the server together, running it, and taking it apart in the reverse order."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import uvloop

from rackfit_common.errors import FailedPreconditionError
from rackfit_proto.rackfit.v1 import cluster_pb2 as pb
from rackfit_server.access.callers import Role
from rackfit_server.access.policy import Access
from rackfit_server.answers.answerer import Answerer
from rackfit_server.app.addresses import Address
from rackfit_server.app.credentials import load_access, load_tls
from rackfit_server.app.logs import configure_logs
from rackfit_server.app.metrics import Metrics
from rackfit_server.app.process import freeze_heap, keep_freezing, tune_process
from rackfit_server.app.reloading import Reloader
from rackfit_server.app.settings import Settings
from rackfit_server.app.sourcing import Sources, fallback_sources, prepare_sources
from rackfit_server.app.supervision import Supervisor
from rackfit_server.fit.warmup import warm_up
from rackfit_server.rpc import health
from rackfit_server.rpc.reflection import reflection_servicers
from rackfit_server.rpc.routing import Meter, Router, Services
from rackfit_server.rpc.server import Listener
from rackfit_server.rpc.servicers import servicers
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.contract import Store
from rackfit_server.store.opening import default_folder, open_store
from rackfit_server.web.sites import Sites

log = logging.getLogger(__name__)

_KUBERNETES_WAIT_SECONDS = 10.0
_STORE_POLL_SECONDS = 0.1


class Announcer(Protocol):
    """Tells whoever started the server how far it has got."""

    def listening(self, address: Address, url: str | None) -> None:
        """`url` is that of the HTTP port, if there is one."""

    def ready(self, address: Address, cluster_names: list[str], tls: bool) -> None: ...


def run_server(
    read: Callable[[], Settings], config: Path | None, folders: Iterable[Path], announcer: Announcer
) -> None:
    """Serve until SIGTERM or SIGINT. A setting or file that is bad raises a RackfitError.

    `read` gives the settings, at the start and again whenever `config` or `folders` change.
    """
    settings = read()
    configure_logs(settings.log.level, settings.log.format)
    tune_process()
    app = _App(settings, Reloader(settings, config, folders, read), announcer)
    with suppress(asyncio.CancelledError):
        uvloop.run(app.run())
    log.info("stopped")


class _App:
    def __init__(self, settings: Settings, reloader: Reloader, announcer: Announcer) -> None:
        self._settings = settings
        self._reloader = reloader
        self._announcer = announcer
        self._address = Address.parse(settings.listen, "--listen")
        self._tls = load_tls(settings.tls)
        self._http_address = Address.parse(settings.http, "--http") if settings.http else None
        self._access = self._load_access(settings)
        self._address.check_free("--listen")
        if self._http_address:
            self._http_address.check_free("--http")
        self._probe_address = _extra_address(settings.health_listen, "--health-listen")
        self._metrics_address = _extra_address(settings.metrics, "--metrics")
        self._prepared = prepare_sources(settings, settings.clusters)
        self._health = health.Health()
        self._supervisor = Supervisor()

    async def run(self) -> None:
        """A signal cancels this. A second one cuts short the wait for calls to finish."""
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reloader.asked.set)
        async with AsyncExitStack() as stack:
            clusters = await self._open_state(stack)
            await self._open_probe_port(stack)
            router = Router(self._access, self._open_metrics(stack, clusters))
            prepared = self._prepared or fallback_sources(self._settings, clusters)
            sources = Sources(prepared, clusters, self._supervisor, self._settings)
            address = await self._listen(stack, clusters, sources, router)
            steps = (
                partial(self._reload_access, router),
                self._reload_tls,
                _reload_logs,
                sources.reload,
            )
            self._supervisor.start("reloading", partial(self._reloader.run, steps))
            stack.callback(self._health.set, False)
            stack.callback(log.info, "stopping")

            await self._warm_up()
            router.kernel_is_warm()
            with suppress(TimeoutError):
                async with asyncio.timeout(_KUBERNETES_WAIT_SECONDS):
                    await sources.first_answers(pb.SOURCE_KIND_KUBERNETES)
            freeze_heap()
            names, tls = sorted(clusters.listed), bool(self._tls)
            await self._follow_store(
                clusters.store, lambda: self._announcer.ready(address, names, tls)
            )

    async def _open_state(self, stack: AsyncExitStack) -> Clusters:
        settings = self._settings
        store = open_store(settings.store, settings.data or default_folder(), settings.etcd)
        stack.push_async_callback(store.close)
        clusters = Clusters(store, stale_after=settings.stale_after)
        await clusters.open()
        await stack.enter_async_context(aclosing(self._supervisor))
        self._supervisor.start("housekeeping", clusters.run)
        return clusters

    async def _open_probe_port(self, stack: AsyncExitStack) -> None:
        if self._probe_address:
            listener = Listener(str(self._probe_address), Router(self._access))
            await listener.start([(health.SERVICE, self._health)])
            stack.push_async_callback(listener.stop)
            address = self._probe_address._replace(port=listener.port)
            log.info("health port open", extra={"address": str(address)})

    def _open_metrics(self, stack: AsyncExitStack, clusters: Clusters) -> Meter | None:
        if not self._metrics_address:
            return None
        metrics = Metrics(clusters, self._health, self._supervisor, self._reloader)
        address = stack.enter_context(metrics.exposed(self._metrics_address))
        log.info("metrics port open", extra={"address": str(address)})
        return metrics.recorder

    async def _listen(
        self, stack: AsyncExitStack, clusters: Clusters, sources: Sources, router: Router
    ) -> Address:
        settings = self._settings
        listener = Listener(
            str(self._address), router, self._tls.credentials if self._tls else None
        )
        # Calls queue on the bound port meanwhile, and so never see a file's cluster empty.
        await sources.first_answers(pb.SOURCE_KIND_FILE, pb.SOURCE_KIND_HOST)

        answerer = stack.enter_context(closing(Answerer(clusters, searches=settings.searches)))
        self._supervisor.start("collecting", partial(keep_freezing, lambda: answerer.workers.busy))
        services = [*servicers(clusters, answerer, sources.agents.report, settings.akash_operator)]
        self._health.cover(service.full_name for service, _ in services)
        services.append((health.SERVICE, self._health))
        await listener.start(services + reflection_servicers(each for each, _ in services))
        stops: list[Callable[[], Awaitable[None]]] = [listener.stop]
        stack.push_async_callback(lambda: asyncio.gather(*(stop() for stop in stops)))
        url = await self._open_http(router, services, stops)

        address = self._address._replace(port=listener.port)
        log.info("listening", extra={"address": str(address), "tls": bool(self._tls)})
        self._announcer.listening(address, url)
        return address

    async def _open_http(
        self, router: Router, services: Services, stops: list[Callable[[], Awaitable[None]]]
    ) -> str | None:
        if not (address := self._http_address):
            return None
        # Importing aiohttp takes a fifth of a second.
        from rackfit_server.web.server import HttpListener

        tls = self._tls.context if self._tls else None
        hosts = self._settings.http_hosts
        sites = Sites(hosts, self._access, loopback=address.loopback, tls=bool(tls))
        listener = HttpListener(router, services, self._health, sites)
        try:
            address = address._replace(port=await listener.start(*address, tls))
        except OSError:
            address.check_free("--http")
            raise
        stops.append(listener.stop)
        log.info("http port open", extra={"address": str(address)})
        return f"{'https' if tls else 'http'}://{address.local}"

    def _load_access(self, settings: Settings, revoking: bool = False) -> Access:
        address, setting = self._address, "--listen"
        if address.loopback and self._http_address:
            address, setting = self._http_address, "--http"
        return load_access(
            *(settings.access, settings.tls, address),
            setting=setting,
            operator=settings.akash_operator,
            revoking=revoking,
        )

    async def _reload_access(self, router: Router, settings: Settings) -> None:
        access = await asyncio.to_thread(self._load_access, settings, revoking=True)
        # A config file that is cut short looks just like this.
        if access.policy.anyone.role is Role.WRITE is not self._access.policy.anyone.role:
            raise FailedPreconditionError("with no access setting anyone could write: restart")
        self._access.policy = access.policy
        router.access_changed()

    async def _reload_tls(self, settings: Settings) -> None:
        if self._tls:
            await asyncio.to_thread(self._tls.load, settings.tls)

    async def _warm_up(self) -> None:
        say = partial(log.info, "compiling the fit kernel; this happens once, and fits wait for it")
        # Stopping would wait for one of the loop's own threads.
        await asyncio.wrap_future(ThreadPoolExecutor(1, "warm-up").submit(warm_up, say))

    async def _follow_store(self, store: Store, announce: Callable[[], None]) -> None:
        """Keep health equal to the store's, and announce the first time that it is well."""
        announced = False
        while True:
            error = store.error
            if self._health.serving == bool(error):
                self._health.set(not error)
                if error:
                    log.error("not serving: the store is lost", extra={"error": error})
                else:
                    log.info("serving")
                if not announced:
                    announce()
                    announced = True
            await asyncio.sleep(_STORE_POLL_SECONDS)


async def _reload_logs(settings: Settings) -> None:
    configure_logs(settings.log.level, settings.log.format)


def _extra_address(text: str | None, setting: str) -> Address | None:
    if not text:
        return None
    address = Address.parse(text, setting)
    address.check_free(setting)
    return address
