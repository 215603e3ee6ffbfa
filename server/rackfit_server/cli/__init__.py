"""The `rackfit` command. Each subcommand is the function of its name in the module of its name."""

import atexit
import gc
import logging
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from rackfit_server.cli.terminal import BAD_INPUT, Warnings, complain

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_INTERRUPTED = 130
_PIPE_CLOSED = 141

# The summaries are here so that --help imports no command.
_SECTIONS = {
    "Ask": {
        "fit": "Say whether a deployment fits, where, and if not, why.",
        "screen": "Say which clusters a deployment fits on.",
        "sdl": "Compile Akash SDL files to a hash, a manifest or groups.",
    },
    "Plan": {
        "why": "Say why a pod is pending, or group all pending pods by cause.",
        "drain": "Say whether nodes can be drained, and where their pods would go.",
        "make-room": "Find the fewest pods to move so that a workload fits.",
        "top": "Show who holds the GPUs, and how usable the rest are.",
    },
    "Inventory": {
        "get": "Show what a cluster has free.",
        "watch": "Follow a cluster as it changes.",
        "clusters": "List the clusters, and the fleet's free GPUs.",
        "put": "Create or replace a cluster from a file.",
        "delete": "Remove a cluster that was put.",
    },
    "Reservations": {
        "reserve": "Hold capacity for a deployment.",
        "renew": "Give a reservation more time.",
        "confirm": "Say that a reservation's workload has started.",
        "release": "End reservations.",
        "reservations": "List reservations, or show one.",
    },
    "Run": {
        "serve": "Serve inventory and answer fit queries.",
        "agent": "Report this machine to a server.",
        "labels": "Print the node labels that standing in for Akash's operator would change.",
        "backup": "Copy a store to a file.",
        "restore": "Fill a store from a backup, or accept that it lost writes.",
    },
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in _SECTIONS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            if ctx.resilient_parsing:
                return None
            raise click.NoSuchCommand(cmd_name, possibilities=self.list_commands(ctx), ctx=ctx)
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        named = (each for section in _SECTIONS.values() for each in section.items())
        commands = [
            CompletionItem(name, help=t) for name, t in named if name.startswith(incomplete)
        ]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, summaries in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(12), text) for name, text in summaries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        # click and Python would exit with 1 for all of these, which means "does not fit".
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.ClickException):
            raise
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            # Python flushes again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except Exception as error:
            from rackfit_common.errors import RackfitError

            # Ctrl-C inside a wait on a lock can surface as the failure to release it.
            if isinstance(error.__context__, KeyboardInterrupt):
                ctx.exit(_INTERRUPTED)
            if isinstance(error, RackfitError):
                complain(error)
            else:
                sys.excepthook(type(error), error, error.__traceback__)
            ctx.exit(BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rackfit", prog_name="rackfit")
@click.pass_context
def main(context: click.Context) -> None:
    """What GPU clusters have free, what fits on them, and if not, why."""
    # For commands that set up no logging of their own.
    logging.lastResort = Warnings(logging.WARNING)
    if context.invoked_subcommand not in ("serve", "agent"):
        # These build objects for every node, and no cycles. Collecting was 40% of their time.
        gc.set_threshold(10**6)
        atexit.register(gc.freeze)
