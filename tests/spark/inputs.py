import numpy as np


def blobs(count, rows, dims=8, apart=30.0, seed=0):
    """Float32 blobs, one after the other, and each row's blob."""
    noise = np.random.default_rng(seed).normal(size=(count * rows, dims))
    return (noise + apart * np.eye(count, dims).repeat(rows, 0)).astype(np.float32), np.arange(count).repeat(rows)
