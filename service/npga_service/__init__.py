"""The HTTP service. `inference.py` is a request's path; the other modules are its stations."""
