"""Finding the cluster to read and the credentials for it, as kubectl does."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from rackfit_common.errors import InvalidRequestError, faults_at
from rackfit_common.reading.documents import parse_documents
from rackfit_common.reading.text_files import read_text
from rackfit_server.kubernetes.loose import read_loosely
from rackfit_server.kubernetes.objects.meta import Part, Verbatim
from rackfit_server.sources.kubernetes.settings import KubernetesSettings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_BYTES = 16 * 2**20


class _Part(Part, rename="kebab", frozen=True):
    def __repr__(self) -> str:
        """Most of these hold secrets."""
        return type(self).__name__


class Extension(_Part, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Part, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()


class Variable(_Part, frozen=True):
    name: str = ""
    value: Verbatim = ""


class Plugin(_Part, rename="camel", frozen=True):
    command: str = ""
    api_version: str = ""
    args: tuple[Verbatim, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(_Part, frozen=True):
    name: str = ""
    config: dict[str, str] = msgspec.field(default_factory=dict)


class User(_Part, frozen=True):
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    username: str = ""
    password: Verbatim = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: Plugin | None = msgspec.field(name="exec", default=None)
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(name="as", default="")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class _Context(_Part, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Part, frozen=True):
    """An item of any of the three lists."""

    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Part, frozen=True):
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()
    current_context: str = ""


class Login(NamedTuple):
    """A context, with its paths made absolute."""

    cluster: Cluster
    user: User
    namespace: str = ""

    @property
    def address(self) -> str:
        """The API server's URL, with no credentials."""
        url = urlsplit(self.cluster.server)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def load_login(settings: KubernetesSettings) -> Login:
    named = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    paths = [settings.kubeconfig] if settings.kubeconfig else [Path(path) for path in named]
    if not paths and not settings.context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _service_account()
    paths = [path.expanduser() for path in paths or [Path("~/.kube/config")]]
    files = {path: _read(path) for path in paths if path.exists()}
    if not files:
        raise InvalidRequestError.at(
            str(paths[0]), "no such kubeconfig; give one with --kubeconfig"
        )
    with faults_at(os.pathsep.join(map(str, files))):
        return _choose(files, settings.context)


def _choose(files: dict[Path, list[_File]], wanted: str | None) -> Login:
    """Of several files that define one name, the first wins whole."""
    every = [(file, path) for path, documents in files.items() for file in documents]
    if all(file == _File() for file, _ in every):
        raise InvalidRequestError("this is not a kubeconfig with clusters, contexts and users")

    def entries(section: str) -> Iterator[tuple[_Entry, Path]]:
        for file, path in every:
            yield from ((entry, path.absolute().parent) for entry in getattr(file, section))

    def find(section: str, name: str) -> tuple[_Entry, Path]:
        for entry, folder in entries(section):
            if entry.name == name:
                return entry, folder
        known = ", ".join(repr(entry.name) for entry, _ in entries(section)) or "none"
        raise InvalidRequestError(f"context {chosen!r} names {name!r}; the {section} are: {known}")

    chosen = wanted or next(filter(None, (file.current_context for file, _ in every)), "")
    names = list(dict.fromkeys(entry.name for entry, _ in entries("contexts")))
    if chosen not in names:
        cause = f"no context {chosen!r}" if chosen else "no current-context"
        raise InvalidRequestError(f"{cause}; its contexts are: {', '.join(names) or 'none'}")
    context = find("contexts", chosen)[0].context
    cluster = _cluster(*find("clusters", context.cluster))
    user = _user(*find("users", context.user)) if context.user else User()
    return Login(cluster, user, context.namespace)


def _cluster(entry: _Entry, folder: Path) -> Cluster:
    server = entry.cluster.server
    server = server if "://" in server else f"https://{server}"
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InvalidRequestError(f"cluster {entry.name!r} needs a server, as https://HOST:PORT")
    authority = _beside(folder, entry.cluster.certificate_authority)
    return replace(entry.cluster, server=server, certificate_authority=authority)


def _user(entry: _Entry, folder: Path) -> User:
    user, plugin = entry.user, entry.user.plugin
    if plugin and not (plugin.command and plugin.api_version):
        raise InvalidRequestError(f"user {entry.name!r}: exec needs a command and an apiVersion")
    # A bare name is looked for on the PATH.
    if plugin and os.sep in plugin.command:
        plugin = replace(plugin, command=_beside(folder, plugin.command))
    return replace(
        user,
        token_file=_beside(folder, user.token_file),
        client_certificate=_beside(folder, user.client_certificate),
        client_key=_beside(folder, user.client_key),
        plugin=plugin,
    )


def _beside(folder: Path, path: str) -> str:
    return path and str(folder / path)


def _service_account() -> Login:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        namespace = read_text(SERVICE_ACCOUNT / "namespace", _FILE_BYTES).strip()
    except InvalidRequestError as error:
        raise InvalidRequestError(f"the pod's service account cannot be read: {error}") from None
    cluster = Cluster(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"),
    )
    return Login(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), namespace)


def _read(path: Path) -> list[_File]:
    documents = parse_documents(read_text(path, _FILE_BYTES), str(path), allow_repeats=True)
    with faults_at(str(path)):
        return [read_loosely(each, _File) for each in documents]
