"""The options that say which server to call, and how."""

import os
from dataclasses import dataclass
from pathlib import Path

import click

import rackfit
from rackfit_server.cli.options.bundles import Decorator, bundle

_DEFAULT_SERVER = "127.0.0.1:8081"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class Connection:
    server: tuple[str, ...]
    """What --server gave, which may be nothing."""
    timeout: float
    tls: bool
    tls_ca: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_server_name: str | None
    token_file: Path | None
    plaintext_token: bool
    cluster: str = ""

    @property
    def addresses(self) -> list[str]:
        from rackfit_common.connections import split_addresses

        return split_addresses(self.server or os.environ.get("RACKFIT_SERVER") or _DEFAULT_SERVER)

    def client(self, address: str | None = None) -> "rackfit.Client":
        """A client of one of the servers, or of whichever answers."""
        tls = (self.tls_ca, self.tls_cert, self.tls_key, self.tls_server_name)
        return rackfit.Client(
            address or self.addresses,
            cluster_name=self.cluster,
            timeout=self.timeout,
            tls=rackfit.Tls(*tls) if any(tls) else self.tls,
            token=self._token(),
            plaintext_token=self.plaintext_token,
        )

    def _token(self) -> str | None:
        if self.token_file is None:
            return os.environ.get("RACKFIT_TOKEN")
        from rackfit_common.reading.text_files import read_token

        return read_token(self.token_file)


def _file(flag: str, help_text: str) -> Decorator:
    variable = "RACKFIT_CLIENT" + flag[1:].upper().replace("-", "_")
    return click.option(flag, type=_FILE, envvar=variable, help=help_text)


SERVER_OPTIONS = (
    click.option(
        "--server",
        "-s",
        multiple=True,
        metavar="HOST:PORT",
        help=f"Repeat it, or use commas, for replicas.  [default: $RACKFIT_SERVER, else "
        f"{_DEFAULT_SERVER}]",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 86400, min_open=True),
        default=10.0,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for an answer, on top of any search.",
    ),
    click.option("--tls", is_flag=True, help="Use TLS. Any --tls-* option implies it."),
    _file("--tls-ca", "The authority to trust, in place of the public ones."),
    _file("--tls-cert", "This client's certificate, for mutual TLS."),
    _file("--tls-key", "That certificate's key."),
    click.option("--tls-server-name", metavar="NAME", help="The name in the server's certificate."),
    _file("--token-file", "Holds a bearer token.  [default: the token is $RACKFIT_TOKEN]"),
    click.option(
        "--plaintext-token", is_flag=True, help="Send the token to another machine without TLS."
    ),
)
CLUSTER_OPTION = click.option(
    "--cluster", "-c", default="", metavar="NAME", help="The cluster, if not `default`."
)

server_options = bundle("connection", Connection, *SERVER_OPTIONS)
"""For a command about the whole fleet. It gets `connection: Connection`."""
connection_options = bundle("connection", Connection, CLUSTER_OPTION, *SERVER_OPTIONS)
"""For a command about one cluster: the same, with --cluster."""
