"""The service's settings. Each is also the variable NPGA_<NAME>."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from npga.errors import InputError
from npga.inputs.limits import MAX_PIXELS
from npga.machine import UNIX, cpu_count


def _unless_service_link(value: Any) -> Any:
    """Beside a Service called npga, Kubernetes sets NPGA_PORT=tcp://ADDRESS:PORT in every pod."""
    if isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://")):
        raise PydanticUseDefault
    return value


def _origins(value: Any) -> list[str]:
    """From a list with commas, to the form in which browsers send them."""
    listed = value.replace(",", " ").split() if isinstance(value, str) else value
    origins = [
        re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", o.lower().rstrip("/")) for o in listed
    ]
    if not all(re.fullmatch(r"\*|[a-z-]+://[a-z0-9_.:\[\]-]+", origin) for origin in origins):
        raise ValueError("give origins such as https://example.org, with commas between, or *")
    return origins


type Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_unless_service_link)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NPGA_", env_ignore_empty=True, frozen=True)

    models: Path = Path("models")
    host: str = "127.0.0.1"
    port: Port = 8000
    grpc_port: Port | None = None
    workers: PositiveInt | None = None
    threads: PositiveInt | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "int8"] = "auto"
    api_key: SecretStr | None = None
    cors_origins: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_origins)] = ()
    access_log: bool = False

    max_connections: PositiveInt = 10_000
    max_header_bytes: PositiveInt = 64 << 10
    max_body_bytes: PositiveInt = 128 << 20
    max_items: PositiveInt = 4096
    max_pixels: PositiveInt = MAX_PIXELS
    max_json_depth: PositiveInt = 16
    max_json_values: PositiveInt = 10_000_000
    header_seconds: PositiveFloat = 20
    body_seconds: PositiveFloat = 60

    queue_rows: PositiveInt = 8192
    queue_bytes: PositiveInt = 512 << 20
    queue_seconds: PositiveFloat = 60  # Half of the client's timeout.
    decode_bytes: PositiveInt = 512 << 20
    hang_seconds: PositiveFloat = 120
    pinned_models: PositiveInt = 4
    poll_seconds: PositiveFloat = 0.25
    drain_seconds: NonNegativeInt = 1

    @classmethod
    def read(cls, **given: Any) -> Settings:
        """The environment's settings, under those given here that are not None."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            raise InputError(f"setting {name} (NPGA_{name.upper()}): {first['msg']}") from None

    def address(self, port: int | None) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    @property
    def finish_seconds(self) -> int:
        """How long a stopping worker has for the requests that it holds."""
        return max(25, round(self.queue_seconds) + 5)

    @property
    def worker_count(self) -> int:
        """One for each core of the quota. On a GPU each would need a context of its own."""
        return self.workers or (1 if self.device == "cuda" or not UNIX else cpu_count())

    @property
    def thread_count(self) -> int:
        return self.threads or max(1, cpu_count() // self.worker_count)
