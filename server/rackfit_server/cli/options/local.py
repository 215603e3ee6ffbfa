"""Answering from files, in this process. Only this module loads the fit kernel."""

from collections.abc import Mapping
from typing import Any

import click

from rackfit_server.cli.options.files import read_file
from rackfit_server.cli.terminal import warn


class Local:
    """Clusters read from files."""

    def __init__(self, paths: Mapping[str, str], assume_empty: bool) -> None:
        self._inventories = {name: read_file(path, assume_empty) for name, path in paths.items()}
        for name, inventory in self._inventories.items():
            for note in inventory.notes:
                warn(f"{paths[name]}: {note}")

        from rackfit_server.fit.warmup import warm_up

        warm_up(lambda: click.echo("Compiling the fit kernel. This happens once.", err=True))

    def ask(self, request: Any) -> Any:
        from rackfit_server.answers.local import ask_locally

        return ask_locally(self._inventories, request)
