"""A perceptual hash, which changes little when a picture is resized or compressed again.

Stored embeddings hold it, in the column `near_hash`, so its form must not change.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from forte_ray.arrays import Array, as_type, beside, library_of, on_host
from forte_ray.images.facts import Facts
from forte_ray.images.small_copies import grey, shrunk

# In bytes. Both sets of bits are of the picture's lowest spatial frequencies.
COARSE = 32  # 10 by 10 of them, mixed: these survive at a thumbnail's size
FINE = 32  # 16 by 16, one bit each: these tell look-alikes apart
SIZE = 4  # the number of pixels as decoded, most significant byte first

_EDGE, _FINE_TERMS, _COARSE_TERMS = 32, 16, 10
_FLAT = 1.0  # in grey levels: the spread below which there is only a colour
# A symmetric or smooth picture has many terms that are 0 but for noise, so a fine bit is set only above both of these.
_CUT = 0.1  # of the mean term
_NOISE = 2 * _EDGE / 2  # what an error of 2 grey levels in each pixel gives

_COSINES = np.cos(np.pi * np.arange(_FINE_TERMS)[:, None] * (np.arange(_EDGE) + 0.5) / _EDGE)
_COSINES[0] /= np.sqrt(2)
# A photograph's terms fall about as these rise.
_FREQUENCIES = np.hypot(*np.mgrid[:_FINE_TERMS, :_FINE_TERMS])
# NumPy never changes this stream.
_PICKED = np.random.RandomState(0).permutation(8 * COARSE)[: _COARSE_TERMS**2]
_MIX = (-1.0) ** np.bitwise_count(np.arange(8 * COARSE)[:, None] & _PICKED)  # columns of a Hadamard matrix


def near_hashes(copies: Array, facts: Sequence[Facts]) -> list[str]:
    """Return each picture's coarse bits, fine bits and size in hexadecimal, from its small copy."""
    bits, is_flat, colours = map(on_host, _bits(copies))
    hashes = []
    for packed, flat, colour, about in zip(np.packbits(bits, axis=1), is_flat, colours, facts, strict=True):
        digest = hashlib.shake_128(colour.tobytes()).digest(COARSE + FINE) if flat else packed.tobytes()
        hashes.append((digest + math.prod(about.decoded_size).to_bytes(SIZE, "big")).hex())
    return hashes


def _bits(copies: Array) -> tuple[Array, Array, Array]:
    """Return the (n, 512) bits, a mask of the flat pictures, and the rough colours that stand for those."""
    library, count = library_of(copies), len(copies)
    levels = as_type(shrunk(grey(copies), _EDGE), "float64")
    cosines, frequencies, mix = (beside(copies, table) for table in (_COSINES, _FREQUENCIES, _MIX))
    terms = cosines @ levels @ cosines.T * frequencies
    coarse = terms[:, :_COARSE_TERMS, :_COARSE_TERMS].reshape(count, -1) @ mix.T > 0
    cut = _CUT * abs(terms).mean(axis=(1, 2), keepdims=True)
    fine = terms > library.maximum(cut, _NOISE * frequencies)
    variances = ((levels - levels.mean(axis=(1, 2), keepdims=True)) ** 2).mean(axis=(1, 2))
    colours = (as_type(copies, "float32").mean(axis=(2, 3)) / 17).round()
    bits = library.concat([coarse, fine.reshape(count, -1)], axis=1)
    return bits, variances < _FLAT**2, as_type(colours, "uint8")
