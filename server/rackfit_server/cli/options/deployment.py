"""The FILE that should fit: an SDL, or GroupSpecs."""

from typing import Any

from rackfit._errors import InvalidRequestError
from rackfit._requests import Ask
from rackfit_server.cli.terminal import warn
from rackfit_server.formats.documents import display_name, parse_documents, read_text
from rackfit_server.formats.group_specs import is_sdl, read_group_specs
from rackfit_server.sdl import compile_sdl

_FILE_BYTES = 4 * 2**20


def read_asks(path: str, group: str | None) -> list[Ask]:
    """One ask for each request that the file needs, or only for the named group."""
    text, name = read_text(path, _FILE_BYTES), display_name(path)
    documents = parse_documents(text, name, allow_repeats=True)
    if not documents:
        raise InvalidRequestError.at(name, "the file is empty")
    _refuse_other_kinds(documents[0], name)
    if is_sdl(documents):
        # Compiled here so that faults carry the file's name. Sent as text to name its services.
        compiled = compile_sdl(text, name)
        for warning in compiled.warnings:
            warn(warning)
        groups = list(compiled.group_specs)
        if group is None or [group] == [each.name for each in groups]:
            return [text]
    else:
        groups = read_group_specs(parse_documents(text, name), name)
    picked: list[Ask] = [each for each in groups if group in (None, each.name)]
    if not picked:
        names = ", ".join(each.name for each in groups)
        raise InvalidRequestError.at(name, f"there is no group {group!r}, only {names}")
    return picked


def _refuse_other_kinds(document: Any, name: str) -> None:
    keys = {key.lower() for key in document} if isinstance(document, dict) else set()
    if keys & {"nodes", "cluster"}:
        cause = "this is an inventory; pass it with --inventory"
    elif "pools" in keys:
        cause = "these are node pools; pass them with --pools"
    elif keys >= {"apiversion", "kind"}:
        cause = (
            "this is a Kubernetes object, not an SDL or a GroupSpec; "
            "a dump goes with --inventory, and an InputManifest with --pools"
        )
    else:
        return
    raise InvalidRequestError.at(name, cause)
