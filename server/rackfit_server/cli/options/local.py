"""Answering from files, in this process. Only this module loads the fit kernel."""

import gc
from collections.abc import Mapping
from functools import cache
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

        _load_kernel()

    def ask(self, request: Any) -> Any:
        from rackfit_server.answers.local import ask_locally

        return ask_locally(self._inventories, request)


@cache
def _load_kernel() -> None:
    # numba builds a great many objects that last until exit. Collecting among them is wasted.
    gc.disable()
    try:
        from rackfit_server.fit.warmup import warm_up

        warm_up(_before_compiling)
    finally:
        gc.freeze()
        gc.enable()


def _before_compiling() -> None:
    gc.enable()
    click.echo("Compiling the fit kernel. This happens once.", err=True)
