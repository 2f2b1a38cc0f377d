"""What the protocols over HTTP share: connections, bodies, the key and errors."""
