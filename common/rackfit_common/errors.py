"""The exception tree. The server raises these too, so each stands for one gRPC status code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple, Self


class Violation(NamedTuple):
    """One fault in a request or a file."""

    field: str
    """Where: a path such as `cluster.nodes[2].name`, or a place such as `deploy.yaml:4:7`."""
    description: str


class RackfitError(Exception):
    """The base of every error that rackfit raises."""

    code: ClassVar[str] = "UNKNOWN"
    """The name of the gRPC status code."""


class InvalidRequestError(RackfitError, ValueError):
    """The input is malformed, and nothing was changed."""

    code = "INVALID_ARGUMENT"

    def __init__(self, message: str, violations: Sequence[Violation] = ()) -> None:
        super().__init__(message)
        self.violations = tuple(violations)

    @classmethod
    def at(cls, field: str, description: str) -> Self:
        """The error for one fault."""
        return cls.of([Violation(field, description)])

    @classmethod
    def of(cls, violations: Sequence[Violation]) -> Self:
        """The error for several faults, one to a line."""
        return cls("\n".join(f"{field}: {cause}" for field, cause in violations), violations)


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Put the place before the words of an InvalidRequestError."""
    try:
        yield
    except InvalidRequestError as error:
        raise InvalidRequestError.at(place, str(error)) from None


class NotFoundError(RackfitError, LookupError):
    """There is no such cluster, node or reservation."""

    code = "NOT_FOUND"


class AlreadyExistsError(RackfitError):
    """The reservation id is in use for another demand."""

    code = "ALREADY_EXISTS"


class FailedPreconditionError(RackfitError):
    """The state does not allow it, as with a push to a cluster that a file feeds."""

    code = "FAILED_PRECONDITION"


class LimitError(RackfitError):
    """The server is at one of its limits, or its disk is full."""

    code = "RESOURCE_EXHAUSTED"


class UnauthenticatedError(RackfitError):
    """The call carries no valid credentials."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(RackfitError):
    """The credentials do not allow this call."""

    code = "PERMISSION_DENIED"


class UnavailableError(RackfitError):
    """The server, its store or the cluster's source cannot be reached. Try again."""

    code = "UNAVAILABLE"


class DeadlineExceededError(RackfitError, TimeoutError):
    """No answer came in time. A write may still have happened."""

    code = "DEADLINE_EXCEEDED"
