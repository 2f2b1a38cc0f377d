"""The containers' health check: it exits with an error unless the local service is ready."""

import sys
from contextlib import suppress
from http.client import HTTPConnection

from npga_service.settings import Settings


def is_ready(settings: Settings) -> bool:
    # The command's --host cannot be seen from here, and may be of either family.
    local = settings.host in ("0.0.0.0", "::", "127.0.0.1")
    for host in ("127.0.0.1", "::1") if local else (settings.host,):
        with suppress(OSError):
            connection = HTTPConnection(host, settings.port, timeout=5)
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    return False


if __name__ == "__main__":
    sys.exit(None if is_ready(Settings.read()) else "the service is not ready")
