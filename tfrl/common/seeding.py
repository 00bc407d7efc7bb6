"""Independent random streams, all derived from the run's one seed."""

import hashlib

import numpy as np


def derive_seed(seed: int, *path: int | str) -> int:
    """A 31-bit seed for the stream named by `path`.

    Hashing keeps neighbouring seeds unrelated, which `seed + i` would not. ALE and XLA take
    no more than 31 bits.
    """
    digest = hashlib.blake2b("/".join(map(str, (seed, *path))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "big") >> 1


def generator(seed: int, *path: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *path))
