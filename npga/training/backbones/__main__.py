"""Download the portfolio's backbones, for a machine or an image that will have no network."""

from npga.training.backbones.weights import REVISIONS, fetch

for name in REVISIONS:
    print(fetch(name).folder)
