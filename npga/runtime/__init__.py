"""A stored model, loaded and answering. It needs onnxruntime, and never torch."""
