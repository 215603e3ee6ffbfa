"""`rackfit serve`: run the server."""

import signal
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from rackfit_server.cli.options.origins import named_paths
from rackfit_server.cli.options.values import ANY_PATH, FILE, Seconds, assume_empty_option
from rackfit_server.cli.views.announcer import Announcer
from rackfit_server.inventory.model import DEFAULT_CLUSTER

if TYPE_CHECKING:
    from rackfit_server.app.settings import ClusterSettings

_EXAMPLE = Path(__file__).parents[1] / "example.yaml"


@click.command()
@click.option("--config", type=FILE, help="YAML or JSON with any of these. Flags override it.")
@click.option(
    "--listen", metavar="HOST:PORT", help="Port 0 takes a free one.  [default: 127.0.0.1:8081]"
)
@click.option(
    "--http", metavar="HOST:PORT", help="Also serve JSON over HTTP here, and a page for browsers."
)
@click.option(
    "--http-host",
    "http_hosts",
    multiple=True,
    metavar="NAME",
    help="A DNS name by which browsers reach that port, as through a proxy. Repeatable.",
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where pushed clusters and reservations are kept.  [default: ~/.local/share/rackfit]",
)
@click.option("--store", metavar="etcd://HOST:PORT,...", help="Keep them in etcd, for replicas.")
@click.option(
    "--inventory",
    "-i",
    type=ANY_PATH,
    multiple=True,
    metavar="[NAME=]FILE",
    help="Serve a file or a folder, and reload it when it changes. Repeatable.",
)
@click.option(
    "--example",
    is_flag=True,
    help="Serve an example as the cluster `default`. Without --data, nothing is kept.",
)
@click.option("--kubernetes", is_flag=True, help="Watch Kubernetes, as the cluster `default`.")
@click.option("--kubeconfig", type=FILE, help="Implies --kubernetes.  [default: as kubectl]")
@click.option("--context", metavar="NAME", help="Implies --kubernetes.  [default: the current one]")
@click.option(
    "--follow",
    multiple=True,
    metavar="[NAME=]ADDRESS",
    help="Follow an Akash operator, a provider (https://HOST) or a rackfit. Repeatable.",
)
@click.option("--no-host", is_flag=True, help="With no source, start empty and wait for pushes.")
@click.option(
    "--akash-operator",
    is_flag=True,
    help="Stand in for Akash's inventory operator: label nodes, and send absent amounts as 0.",
)
@click.option(
    "--operator-config",
    "akash_operator_config",
    type=FILE,
    help="That operator's config.yaml, for the nodes and classes to leave out.",
)
@click.option(
    "--provider-config",
    "akash_provider_config",
    type=FILE,
    help="An Akash provider.yaml, for the cluster's attributes.",
)
@click.option(
    "--akash-registry",
    type=FILE,
    multiple=True,
    help="Follow the providers in Akash's lists of providers, audits and certificates. Repeatable.",
)
@assume_empty_option
@click.option(
    "--stale-after",
    type=Seconds(),
    metavar="SECONDS",
    help="How long a lost source is still trusted.  [default: 30]",
)
@click.option("--searches", type=int, help="Hard searches to run at once.  [default: 8]")
@click.option("--tls-cert", type=FILE, help="The server's certificate chain, as PEM.")
@click.option("--tls-key", type=FILE, help="That certificate's key.")
@click.option("--tls-client-ca", type=FILE, help="Require a certificate from this authority.")
@click.option(
    "--writer",
    "access_writers",
    multiple=True,
    metavar="NAME",
    help="Let the client certificate with this name write. Repeatable.",
)
@click.option(
    "--read-token-file",
    "access_read_token_file",
    type=FILE,
    help="Tokens that may read, one to a line. Also $RACKFIT_READ_TOKEN.",
)
@click.option(
    "--write-token-file",
    "access_write_token_file",
    type=FILE,
    help="Tokens that may read and write. Also $RACKFIT_WRITE_TOKEN.",
)
@click.option(
    "--public-reads",
    "access_public_reads",
    is_flag=True,
    help="Let anyone read. Writes then need credentials.",
)
@click.option("--health-listen", metavar="HOST:PORT", help="Also serve health here, without TLS.")
@click.option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="[default: info]",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    help="[default: text]",
)
def serve(
    config: Path | None,
    inventory: tuple[str, ...],
    example: bool,
    kubernetes: bool,
    kubeconfig: Path | None,
    context: str | None,
    follow: tuple[str, ...],
    **flags: Any,
) -> None:
    """Serve inventory and answer fit queries, until stopped.

    A source with no NAME feeds the cluster `default`. A name with no source takes pushes, from
    `rackfit put` or `rackfit agent`. With no source at all, `default` is this machine until a push
    replaces it.
    """
    # Until the server can reload, this must not end it.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from msgspec.structs import replace

    from rackfit_server.app.akash_files import with_akash_files
    from rackfit_server.app.config_file import read_config
    from rackfit_server.app.main import run_server
    from rackfit_server.app.process import abandon_threads
    from rackfit_server.app.settings import Settings, with_flags

    if example:
        inventory = (*inventory, f"{DEFAULT_CLUSTER}={_EXAMPLE}")

    def read(scratch: str | None) -> Settings:
        settings = read_config(Settings, config) if config else Settings()
        if scratch and not (settings.data or settings.store or flags["store"]):
            settings = replace(settings, data=Path(scratch))
        sources = _sources(inventory, kubernetes, kubeconfig, context, follow)
        return with_akash_files(with_flags(settings, flags, sources))

    # In the usual folder, what the example reserves would be held against a real `default` later.
    with TemporaryDirectory(prefix="rackfit-example-") if example else nullcontext() as scratch:
        run_server(partial(read, scratch), config, map(Path, inventory), Announcer())
    abandon_threads()


def _sources(
    inventory: tuple[str, ...],
    kubernetes: bool,
    kubeconfig: Path | None,
    context: str | None,
    follow: tuple[str, ...],
) -> Iterator[tuple[str, "ClusterSettings"]]:
    from rackfit_server.app.settings import ClusterSettings
    from rackfit_server.sources.kubernetes.settings import KubernetesSettings
    from rackfit_server.sources.peers import PeerSettings

    for name, path in named_paths(inventory):
        yield name, ClusterSettings(inventory=Path(path).expanduser())
    if kubernetes or kubeconfig or context:
        watched = KubernetesSettings(kubeconfig=kubeconfig, context=context)
        yield DEFAULT_CLUSTER, ClusterSettings(kubernetes=watched)
    for text in follow:
        name, equals, address = text.partition("=")
        if not equals or "?" in name:
            name, address = DEFAULT_CLUSTER, text
        yield name, ClusterSettings(follow=PeerSettings.from_address(address))
