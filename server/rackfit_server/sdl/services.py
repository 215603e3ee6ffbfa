"""One entry of `services`."""

import re

from msgspec import Struct

from rackfit_server.sdl.findings import NOTHING, Guess, show
from rackfit_server.sdl.model import Credentials, Expose, Mount, Params, Permissions, Tee
from rackfit_server.sdl.reader import Mapping, Reader

SERVICE_KEYS = frozenset(
    {"image", "command", "args", "env", "expose", "dependencies", "params", "credentials"}
)
_PARAMS_KEYS = frozenset({"storage", "permissions", "tee"})
_MOUNT_KEYS = frozenset({"mount", "readOnly"})
_PERMISSIONS_KEYS = frozenset({"read"})
_DEPENDENCY_KEYS = frozenset({"service"})
_CREDENTIALS_KEYS = Credentials.__struct_fields__
_READABLE = ("deployment", "logs", "events")

_NAME = re.compile(r"[a-z](?:[-a-z0-9]*[a-z0-9])?")
_ENV = re.compile(r"(?!\.(?:\.|=|\Z))[-._a-zA-Z][-._a-zA-Z0-9]*(?:=|\Z)")


class Container(Struct, gc=False):
    """What a service is in every placement that it runs in."""

    source: Mapping
    image: str
    command: list[str] | None
    args: list[str] | None
    env: list[str] | None
    expose: list[Expose]
    credentials: Credentials | None
    params: Params | None


def check_service_name(reader: Reader, services: Mapping, name: str) -> None:
    if not _NAME.fullmatch(name):
        cause = (
            f"service name {show(name)} must be of a-z, 0-9 and -, "
            "start with a letter and not end with -"
        )
        reader.broken_rule(services, name, cause, of_key=True)


def read_container(reader: Reader, source: Mapping, expose: list[Expose], v2_1: bool) -> Container:
    if "dependencies" in source:
        reader.mappings(source, "dependencies", _DEPENDENCY_KEYS)
    return Container(
        source,
        reader.text(source, "image", required=True),
        reader.texts(source, "command"),
        reader.texts(source, "args"),
        _env(reader, source),
        expose,
        _credentials(reader, source, v2_1) if "credentials" in source else None,
        _params(reader, source) if "params" in source else None,
    )


def _env(reader: Reader, service: Mapping) -> list[str] | None:
    if type(service.get("env")) is dict:
        reader.error(service, "env", "`env` must be a list of `- NAME=value`, not a mapping")
        return None
    env = reader.texts(service, "env")
    if env and not all(map(_ENV.match, env)):
        for index, item in enumerate(service["env"]):
            if isinstance(item, str) and not _ENV.match(item):
                cause = (
                    "write NAME=value, where NAME is of letters, digits, -, _ and . "
                    "and does not start with a digit"
                )
                reader.broken_rule(service["env"], index, cause)
    return env


def _credentials(reader: Reader, service: Mapping, v2_1: bool) -> Credentials | None:
    source = reader.mapping(service, "credentials")
    if source is NOTHING:
        return None
    for key in source:
        if key not in _CREDENTIALS_KEYS:
            # Not quoted: a comma in an unquoted password makes a key of the rest of it.
            guess = Guess(key, _CREDENTIALS_KEYS)
            reader.warn(source, key, "an unknown key is ignored", guess, of_key=True)
    values = {key: reader.text(source, key, key != "email") for key in _CREDENTIALS_KEYS}
    for key, value in values.items():
        if value.isspace() and key != "email":
            reader.broken_rule(source, key, f"`{key}` is blank")
    if v2_1:
        return Credentials(**{key: value.strip() for key, value in values.items()})
    return Credentials(**{**values, "email": ""})


def _params(reader: Reader, service: Mapping) -> Params | None:
    source = reader.mapping(service, "params", _PARAMS_KEYS)
    if source is NOTHING:
        return None
    tee = reader.choice(source, "tee", ("cpu", "cpu-gpu"))
    return Params(
        _mounts(reader, reader.mapping(source, "storage")) or None,
        _permissions(reader, source) if "permissions" in source else None,
        Tee(tee, attestation=True) if tee else None,
    )


def _mounts(reader: Reader, storage: Mapping) -> list[Mount]:
    mounts = []
    volume_at: dict[str, str] = {}
    for name in sorted(storage):
        source = reader.mapping(storage, name, _MOUNT_KEYS, required=True)
        path = reader.text(source, "mount", required=True)
        if path and not path.startswith("/"):
            reader.broken_rule(source, "mount", "`mount` must be an absolute path")
        elif path and volume_at.setdefault(path, name) != name:
            reader.broken_rule(source, "mount", f"volume {show(volume_at[path])} is mounted there")
        mounts.append(Mount(str(name), path, reader.flag(source, "readOnly")))
    return mounts


def _permissions(reader: Reader, params: Mapping) -> Permissions | None:
    source = reader.mapping(params, "permissions", _PERMISSIONS_KEYS)
    if source is NOTHING:
        return None
    names = reader.texts(source, "read") or []
    for name in names:
        if name not in _READABLE:
            reader.warn(source, "read", f"unknown permission {show(name)}", Guess(name, _READABLE))
    return Permissions(tuple(names))
