"""Model folders on disk: their manifest, their versions, and publishing them atomically."""
