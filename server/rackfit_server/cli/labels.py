"""`rackfit labels`."""

from pathlib import Path

import click

from rackfit_server.cli.options.values import ANY_PATH, FILE
from rackfit_server.cli.terminal import warn
from rackfit_server.cli.views.as_json import json_option, print_json
from rackfit_server.cli.views.text import show, table


@click.command()
@click.option("--operator-config", type=FILE, help="The config.yaml of Akash's operator.")
@click.option(
    "--inventory", "-i", type=ANY_PATH, metavar="FILE", help="Read a Kubernetes dump instead."
)
@click.option("--kubernetes", is_flag=True, help="Read kubectl's cluster, as it does by default.")
@click.option("--kubeconfig", type=FILE, help="[default: as kubectl]")
@click.option("--context", metavar="NAME", help="[default: the current one]")
@json_option
def labels(
    operator_config: Path | None,
    inventory: str | None,
    kubernetes: bool,
    kubeconfig: Path | None,
    context: str | None,
    as_json: bool,
) -> None:
    """Print each node label that `rackfit serve --akash-operator` would change.

    It writes nothing. Exits with 1 if a label would be removed, and otherwise with 0.
    """
    import asyncio

    from rackfit_common.reading.documents import parse_documents
    from rackfit_common.reading.text_files import display_name, read_text
    from rackfit_server.cli.options.origins import as_operator
    from rackfit_server.sources.kubernetes.dump import view_of_dump
    from rackfit_server.sources.kubernetes.labels import label_changes, labels_on
    from rackfit_server.sources.kubernetes.settings import KubernetesSettings
    from rackfit_server.sources.kubernetes.source import KubernetesSource

    if inventory and (kubernetes or kubeconfig or context):
        raise click.UsageError("give --inventory or a Kubernetes cluster, not both")
    settings = KubernetesSettings(
        kubeconfig=kubeconfig, context=context, **as_operator(operator_config)
    )
    if inventory:
        documents = parse_documents(read_text(inventory), display_name(inventory))
        view = view_of_dump(documents, settings)
    else:
        view = asyncio.run(KubernetesSource(settings).listed())
    for note in view.inventory().notes:
        warn(note)
    changes = [
        {"node": name, "label": key, "old": labels_on(view, name).get(key), "new": value}
        for name in sorted([*view.machines, *view.excluded])
        for key, value in sorted(label_changes(view, name).items())
    ]
    if as_json:
        print_json({"changes": changes})
    else:
        rows = [["-" if cell is None else cell for cell in each.values()] for each in changes]
        show(table(["NODE", "LABEL", "NOW", "AFTER"], rows) or ["No label would change."])
    raise SystemExit(int(any(each["new"] is None for each in changes)))
