"""A trained network to the files of a model folder, each checked against torch."""
