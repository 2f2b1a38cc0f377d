"""Our own protocol: /encode, /classify and /models."""
