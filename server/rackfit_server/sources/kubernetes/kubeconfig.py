"""Finding the cluster to watch and the credentials for it, in the order that kubectl does."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import yaml
from lightkube.config.kubeconfig import (
    DEFAULT_KUBECONFIG,
    SERVICE_ACCOUNT,
    KubeConfig,
    SingleConfig,
)
from lightkube.config.models import User
from lightkube.core.exceptions import ConfigError

from rackfit._errors import InvalidRequestError
from rackfit_server.sources.kubernetes.settings import KubernetesSettings

_EXEC_API = "client.authentication.k8s.io/v1"


def load_config(settings: KubernetesSettings) -> SingleConfig:
    named = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    paths = [settings.kubeconfig] if settings.kubeconfig else [Path(path) for path in named]
    if not paths and not settings.context and "KUBERNETES_SERVICE_HOST" in os.environ:
        try:
            return _choose(KubeConfig.from_service_account(SERVICE_ACCOUNT), None)
        except (ConfigError, KeyError, OSError) as error:
            raise InvalidRequestError(
                f"the pod's service account cannot be read: {error}"
            ) from None

    paths = [path.expanduser() for path in paths or [Path(DEFAULT_KUBECONFIG)]]
    present = [path for path in paths if path.is_file()]
    if not present:
        raise InvalidRequestError.at(
            str(paths[0]), "no such kubeconfig; give one with --kubeconfig"
        )
    configs = [_read(path) for path in present]
    current = (config.current_context for config in configs)
    context = settings.context or next(filter(None, current), None)
    for path, config in zip(present, configs, strict=True):
        if context in config.contexts:
            try:
                return _choose(config, context)
            except KeyError as error:
                cause = f"context {context!r} names {error}, which this file does not define"
                raise InvalidRequestError.at(str(path), cause) from None
    names = ", ".join(name for config in configs for name in config.contexts)
    cause = f"no context {context!r}" if context else "no current-context"
    raise InvalidRequestError.at(str(present[0]), f"{cause}; its contexts are: {names or 'none'}")


def address_of(config: SingleConfig) -> str:
    """The API server's URL, with no credentials."""
    url = urlsplit(config.cluster.server)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _read(path: Path) -> KubeConfig:
    try:
        return KubeConfig.from_dict(yaml.safe_load(path.read_bytes()), fname=path)
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else str(path)
        raise InvalidRequestError.at(place, "this is not valid YAML") from None
    except OSError as error:
        raise InvalidRequestError.at(str(path), error.strerror or "cannot be read") from None
    except (AttributeError, KeyError, TypeError, msgspec.ValidationError):
        cause = "this is not a kubeconfig with clusters, contexts and users"
        raise InvalidRequestError.at(str(path), cause) from None


def _choose(config: KubeConfig, context: str | None) -> SingleConfig:
    chosen = config.get(context)
    assert chosen is not None
    if "://" not in chosen.cluster.server:
        chosen.cluster.server = f"https://{chosen.cluster.server}"
    user = chosen.user or User()
    if user.exec and user.exec.apiVersion == _EXEC_API:
        # lightkube knows only the beta, whose reply is the same.
        user.exec.apiVersion = f"{_EXEC_API}beta1"
    return chosen._replace(user=user)
