"""The largest image that is decoded. The service's settings read this without loading Pillow."""

MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535
MAX_BANDS = 64
