"""Every error that npga raises on purpose. Each class carries its HTTP status."""


class NpgaError(Exception):
    """The root of the tree. `index` names the item of a batch that is at fault."""

    status = 500

    def __init__(self, detail: str, index: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.index = index

    def __str__(self) -> str:
        return self.detail if self.index is None else f"item {self.index}: {self.detail}"


class InputError(NpgaError, ValueError):
    """Data or settings that cannot be used as given."""

    status = 422


class LimitError(InputError):
    """Input past a stated limit of size or nesting."""

    status = 413


class MediaTypeError(InputError):
    """A request body of a type or encoding that the service does not read."""

    status = 415


class UnauthorizedError(NpgaError):
    """The API key is missing or wrong."""

    status = 401


class NotFoundError(NpgaError):
    """No such model, version or file."""

    status = 404


class SlowRequestError(NpgaError):
    """The request stopped arriving."""

    status = 408


class FingerprintError(NpgaError):
    """The model is not the one that the caller's earlier codes came from."""

    status = 409


class ModelError(NpgaError):
    """A model folder is damaged or too new to read, or the pointer to it is lost."""

    status = 424


class OverloadedError(NpgaError):
    """The service has no room for the request now."""

    status = 429


class UnavailableError(NpgaError):
    """The service cannot be reached, or has no model to serve."""

    status = 503


class SetupError(NpgaError):
    """The installation lacks an extra, a device or a driver that the job needs."""


class TrainingError(NpgaError):
    """Training diverged, or its export did not reproduce it."""
