"""How well a model does on labelled samples: the figures, a comparison, and the page."""
