"""Deep samples and faulty metadata. Each file must give the picture that a clean one gives."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers.samples import encoded
from PIL import Image, ImageOps, PngImagePlugin

from forte_ray.errors import Unreadable
from forte_ray.images.decoding import decode

PHOTO = Image.fromarray(np.random.default_rng(3).integers(0, 256, (5, 7, 3), np.uint8)).resize((90, 70))
RGB, GREY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))
SIDEWAYS = PHOTO.rotate(90, expand=True)


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def changed(samples, where, value):
    samples = samples.copy()
    samples[where] = value
    return samples


def with_preview():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB[::9, ::9], subfiletype=1)
        writer.write(RGB)
    return file.getvalue()


def with_chunk(png, name, body, checksum=None):
    checksum = zlib.crc32(name + body) if checksum is None else checksum
    return png[:33] + struct.pack(">I", len(body)) + name + body + struct.pack(">I", checksum) + png[33:]


def with_segment(jpeg, marker, body):
    return jpeg[:2] + bytes([255, marker]) + struct.pack(">H", len(body) + 2) + body + jpeg[2:]


def exif(orientation, *more):
    tags = [struct.pack("<HHIHH", 274, 3, 1, orientation, 0), *more]
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + b"".join(tags) + bytes(4)


def long_text():
    (text := PngImagePlugin.PngInfo()).add_text("Comment", "la" * 900_000, zip=True)
    return text


UNIT, TWELVE, OPAQUE = GREY / np.float32(255), np.uint16(GREY) * 16, np.full_like(GREY, 255)
JPEG = encoded(PHOTO, "JPEG", quality=98, subsampling=0)
TURNED = encoded(SIDEWAYS, "JPEG", quality=98, subsampling=0)
CMYK = np.asarray(PHOTO.convert("CMYK"))
FILES = {
    "floats with one just over 1": (tiff(changed(UNIT, (0, 0), 1.02)), GREY),
    "floats with a row that overshoots": (tiff(changed(UNIT, 0, 1.15)), changed(GREY, 0, 255)),
    "floats with one far over 1": (tiff(changed(UNIT, (0, 0), 900)), GREY),
    "floats just below 0": (tiff(changed(UNIT, 0, -0.05)), changed(GREY, 0, 0)),
    "floats from -1 to 1": (tiff(UNIT * 2 - 1), GREY),
    "floats up to 255": (tiff(changed(GREY + np.float32(0.1), 0, 262)), changed(GREY, 0, 255)),
    "floats with no data": (tiff(changed(UNIT, np.s_[:30], -9999)), changed(GREY, np.s_[:30], 0)),
    "floats with NaN": (tiff(changed(UNIT, 5, np.nan)), changed(GREY, 5, 0)),
    "64-bit floats": (tiff(GREY / 255), GREY),
    "16-bit floats in colour": (tiff(np.float16(RGB / 255), photometric="rgb"), RGB),
    "a hot pixel": (tiff(changed(TWELVE, (0, 0), 65535)), GREY),
    "several hot pixels": (encoded(Image.fromarray(changed(TWELVE, np.s_[0, :3], [65535, 4e4, 2e4]))), GREY),
    "12-bit colour": (tiff(np.uint16(RGB) * 16), RGB),
    "12-bit colour in a PNG": (imagecodecs.png_encode(np.uint16(RGB) * 16), RGB),
    "16-bit grey and alpha": (imagecodecs.png_encode(np.uint16(np.dstack([GREY, OPAQUE])) * 257), GREY),
    "dark 16-bit colour": (tiff(np.uint16(RGB // 8) * 257, byteorder=">"), RGB // 8),
    "packed 12 bits": (tiff(TWELVE // 8, bitspersample=12), GREY // 8),
    "planes": (tiff(np.moveaxis(np.uint16(RGB) * 257, 2, 0), photometric="rgb", compression="lzw"), RGB),
    "tiles": (tiff(np.uint32(GREY) * 4, tile=(32, 32), compression="zstd", bigtiff=True), GREY),
    "white is zero": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "white is zero in 16 bits": (tiff(np.uint16(255 - GREY) * 257, photometric="miniswhite"), GREY),
    "white is zero in floats": (tiff(1 - UNIT, photometric="miniswhite"), GREY),
    "five bands": (
        tiff(np.dstack([RGB, GREY, GREY]) / 255, photometric="minisblack", planarconfig="contig"),
        RGB,
    ),
    "three bands of grey": (tiff(RGB, photometric="minisblack", planarconfig="contig"), RGB),
    "deep alpha": (tiff(np.uint16(np.dstack([RGB, changed(OPAQUE, 9, 0)])) * 257), changed(RGB, 9, 255)),
    "deep CMYK": (tiff(np.uint16(CMYK) * 257, photometric="separated"), RGB),
    "deep and turned": (tiff(np.uint16(SIDEWAYS) * 257, extratags=[(274, "H", 1, 6)]), RGB),
    "a preview first": (with_preview(), RGB),
    "an EXIF tag of another type": (
        with_segment(TURNED, 0xE1, exif(6, struct.pack("<HHI4s", 282, 2, 3, b"72"))),
        RGB,
    ),
    "EXIF that is noise": (with_segment(JPEG, 0xE1, b"Exif\0\0" + bytes(range(99))), RGB),
    "a profile that is cut": (with_segment(with_segment(TURNED, 0xE1, exif(6)), 0xE2, b"ICC_PROFILE\0"), RGB),
    "no end marker": (JPEG[:-2], RGB),
    "half an end marker": (JPEG[:-1], RGB),
    "progressive with no end marker": (
        encoded(PHOTO, "JPEG", quality=98, subsampling=0, progressive=True)[:-2],
        RGB,
    ),
    "long text": (encoded(SIDEWAYS, pnginfo=long_text(), exif=exif(6)), RGB),
    "a large profile": (encoded(PHOTO, icc_profile=bytes(2_000_000)), RGB),
    "a wrong checksum on text": (with_chunk(encoded(PHOTO), b"tEXt", b"a\0b", 1), RGB),
    "a short chunk": (with_chunk(encoded(PHOTO), b"pHYs", b"\1"), RGB),
    "no last chunk": (encoded(PHOTO)[:-12], RGB),
    "WebP with EXIF that is noise": (encoded(PHOTO, "WEBP", lossless=True, exif=b"noise" * 9), RGB),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_it_gives_the_clean_files_picture(name):
    data, expected = FILES[name]
    assert np.abs(np.int64(decode(bytes(data))) - np.atleast_3d(expected)).mean() < 1.2


@pytest.mark.parametrize("unit", [1e-5, 7, 3e7])
@pytest.mark.parametrize("centred", [False, True])
def test_floats_in_units_of_their_own_are_stretched(unit, centred):
    found = np.asarray(decode(tiff((GREY / 255 - centred / 2) * unit)))[..., 0]
    assert np.ptp(found) > 180 and np.corrcoef(found.ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_each_orientation(orientation, kind):
    data = encoded(PHOTO, kind, exif=exif(orientation))
    assert decode(data).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(data))).tobytes()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_is_cut_anywhere_is_refused_or_whole(options):
    data = encoded(PHOTO, "JPEG", **options)
    whole, refused = np.int64(decode(data)), 0
    for size in range(len(data)):
        try:
            assert np.abs(np.int64(decode(data[:size])) - whole).mean() < 3, size
        except Unreadable:
            refused += 1
    assert refused > 0.95 * len(data)


def test_a_layout_that_is_not_read_is_named():
    with pytest.raises(Unreadable, match=r"1 band.* of 16 bits in the layout CFA"):
        decode(tiff(TWELVE, photometric="cfa"))


def test_many_bands_count_against_the_limit():
    data = bytearray(tiff(np.zeros((2, 2, 100), "f4"), photometric="minisblack", planarconfig="contig"))
    data[18:22] = data[30:34] = struct.pack("<I", 2000)  # the width and the height
    data = bytes(data)
    with pytest.raises(Unreadable, match="unpacked image is larger than the limit"):
        decode(data)
