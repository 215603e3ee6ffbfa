"""--json: protobuf JSON on standard output."""

import json
from typing import Any

import click
import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

json_option = click.option("--json", "as_json", is_flag=True, help="Print protobuf JSON.")


def exact(message: Message) -> dict[str, Any]:
    """Only what is set, so that absent, empty and zero read back as they were."""
    return _in_order(MessageToDict(message), message.DESCRIPTOR)


def spelt_out(message: Message) -> dict[str, Any]:
    """With empty lists and zeros too, so that a script need not test for each key."""
    document = MessageToDict(message, always_print_fields_with_no_presence=True)
    return _in_order(document, message.DESCRIPTOR)


def _in_order(document: dict[str, Any], kind: Any) -> dict[str, Any]:
    """With the keys of each map sorted. protobuf gives them in another order in each process."""
    if kind.GetOptions().map_entry:
        document = dict(sorted(document.items()))
        inner = dict.fromkeys(document, kind.fields_by_name["value"].message_type)
    else:
        inner = {field.json_name: field.message_type for field in kind.fields}
    for key, value in document.items():
        if isinstance(value, dict):
            document[key] = _in_order(value, inner[key])
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            document[key] = [_in_order(each, inner[key]) for each in value]
    return document


def print_json(document: object, *, one_line: bool = False) -> None:
    # json escapes every control character, and msgspec indents many times faster than it.
    text = json.dumps(document, separators=(",", ":"))
    click.echo(text if one_line else msgspec.json.format(text, indent=2))


def print_yaml(document: object) -> None:
    import yaml

    click.echo(yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, width=2**30), nl=False)
