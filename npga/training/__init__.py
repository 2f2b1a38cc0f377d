"""The offline trainer: the only part of npga that imports torch."""
