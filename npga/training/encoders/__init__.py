"""The encoders g(y; phi), and the normalisation in front of them."""
