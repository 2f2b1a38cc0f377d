"""The containers' health check: it exits with an error unless the local service is ready."""

import os
import sys
from http.client import HTTPConnection

if __name__ == "__main__":
    connection = HTTPConnection("127.0.0.1", int(os.environ.get("NPGA_PORT") or 8000), timeout=5)
    connection.request("GET", "/readyz")
    sys.exit(connection.getresponse().status != 200)
