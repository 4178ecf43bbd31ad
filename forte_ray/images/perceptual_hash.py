"""A perceptual hash, which changes little when a picture is resized or compressed again.

Stored embeddings hold it, in the column `near_hash`, so its form must not change.
"""

import hashlib

import numpy as np
from PIL import Image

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


def perceptual_hash(image: Image.Image) -> str:
    """Return the coarse bits, the fine bits and the size, in hexadecimal."""
    small = image.convert("L").resize((_EDGE, _EDGE), Image.Resampling.BILINEAR, reducing_gap=4)
    grey = np.asarray(small, np.float64)
    if grey.std() < _FLAT:
        colour = np.asarray(image.resize((1, 1), Image.Resampling.BOX))
        bits = hashlib.shake_128(np.rint(colour / 17).astype(np.uint8).tobytes()).digest(COARSE + FINE)
    else:
        terms = _COSINES @ grey @ _COSINES.T * _FREQUENCIES
        coarse = _MIX @ terms[:_COARSE_TERMS, :_COARSE_TERMS].ravel() > 0
        fine = terms > np.maximum(_CUT * np.abs(terms).mean(), _NOISE * _FREQUENCIES)
        bits = np.packbits(np.append(coarse, fine)).tobytes()
    return (bits + (image.width * image.height).to_bytes(SIZE, "big")).hex()
