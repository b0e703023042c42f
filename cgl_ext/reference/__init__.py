"""Each op in plain PyTorch: the oracle of the tests, never a fallback."""
