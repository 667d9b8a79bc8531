"""Labels as 64-bit keys, for when there are too many to list: clusters, subjects and matched sets.

A label has the same key on every rank, so ranks need not agree on a list. Of 100 million labels, the chance that any
two share a key is 1 in 3,700.
"""

import math

import numpy as np

from mpisurv.arrays import Array, Ints


def label_keys(labels: Array) -> Ints:
    """Of bytes, or of numbers."""
    if labels.dtype.kind not in "OS":
        kind = "u" if labels.dtype.kind == "b" else labels.dtype.kind
        return mixed(labels.astype(f"{kind}8").view(np.uint64)).view(np.int64)

    # key = mixed(sum over j of (2 j + 1) mixed(word j)), for words of 8 bytes. mixed(0) is 0, so padding adds nothing.
    labels = labels.astype("S", copy=False)
    count = math.ceil(labels.itemsize / 8)
    words = labels.astype(f"S{8 * count}")[:, None].view(np.uint64)  # (labels, count)
    odd_numbers = np.arange(1, 2 * count, 2, dtype=np.uint64)
    return mixed(mixed(words) @ odd_numbers).view(np.int64)


def nested(inner: Ints, outer: Ints | int) -> Ints:
    """The keys of pairs, for labels that start afresh in each stratum or at each site."""
    return mixed(mixed(inner.view(np.uint64)) + np.asarray(outer, np.int64).view(np.uint64)).view(np.int64)


def mixed(bits: Array) -> Array:
    """Unsigned 64-bit numbers, scrambled so that every bit affects every other (SplitMix64)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
