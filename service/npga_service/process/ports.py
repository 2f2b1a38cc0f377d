"""The ports, which the supervisor holds for as long as the service runs."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from npga.errors import SetupError
from npga_service.settings import Settings


def listen(settings: Settings) -> socket.socket:
    """The socket from which every worker accepts."""
    with _naming(settings, settings.port):
        return socket.create_server(
            (settings.host, settings.port),
            family=_family(settings),
            backlog=2048,
            dualstack_ipv6=settings.host == "::" and socket.has_dualstack_ipv6(),
        )


@contextmanager
def reserve(settings: Settings, port: int) -> Iterator[int]:
    """A port on which each worker is to listen by itself, as gRPC must.

    It is bound alone at first. Otherwise two services could share it, and each other's callers.
    """
    with socket.socket(_family(settings)) as holder:
        with _naming(settings, port):
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            holder.bind((settings.host, port))
        port = holder.getsockname()[1]
        if sys.platform == "linux":
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        else:  # Elsewhere, a bound socket would be in the workers' way.
            holder.close()
        yield port


def _family(settings: Settings) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in settings.host else socket.AF_INET


@contextmanager
def _naming(settings: Settings, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise SetupError(f"cannot listen on {settings.address(port)}: {cause}") from None
