"""From samples to outputs, whatever the protocol. `inference.py` is a request's path."""
