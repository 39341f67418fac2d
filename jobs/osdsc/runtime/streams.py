"""Random numbers for drawing samples of the user's rows."""

import zlib

import numpy as np


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Not `default_rng(seed)`: data that was made from that same stream would be sampled by its own values."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
