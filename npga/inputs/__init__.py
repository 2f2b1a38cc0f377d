"""Bytes, files and tables to arrays. Training and serving both read through this package."""
