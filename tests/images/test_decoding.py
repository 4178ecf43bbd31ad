import re
import struct
import zlib

import numpy as np
import pytest
from helpers.samples import encoded, picture
from helpers.sources import read
from PIL import Image

from forte_ray import InputError, Model
from forte_ray.columns import IMAGE
from forte_ray.encoders.catalogue import CHECKPOINTS
from forte_ray.encoders.files import fetch
from forte_ray.errors import Unreadable
from forte_ray.images.decoding import decode
from forte_ray.images.isolation import isolated

PHOTO = picture(0, size=(96, 80))


def assert_close(image, expected, levels=0):
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image, int) - np.asarray(expected, int)).mean() <= levels


def ways_to_save(photo):
    """For each, the bytes and the picture that they should give."""
    grey, exif, other = photo.convert("L"), Image.Exif(), photo.rotate(180)
    exif[0x0112] = 6
    kinds = ["BMP", "TIFF", "PPM", "JPEG", "WEBP", "GIF", "AVIF", "JPEG2000"]
    ways = {kind: encoded(photo, kind, quality=95) for kind in kinds} | {
        "EXIF rotation": encoded(photo.rotate(90, expand=True), "JPEG", exif=exif, quality=95),
        "CMYK": encoded(photo.convert("CMYK"), "JPEG", quality=95),
        "palette": encoded(photo.quantize()),
        "alpha": encoded(photo.convert("RGBA")),
        "progressive": encoded(photo, "JPEG", progressive=True, quality=95),
        **{
            f"animated {k}": encoded(photo, k, append_images=[other], quality=95)
            for k in ("GIF", "WEBP", "PNG")
        },
    }
    deep = {
        f"{bits}-bit grey": encoded(Image.fromarray(np.uint16(np.asarray(grey) * ((2**bits - 1) / 255))))
        for bits in (12, 16)
    }
    deep["float grey"] = encoded(Image.fromarray(np.float32(grey) / 255), "TIFF")
    return {name: (data, photo) for name, data in ways.items()} | {
        name: (data, grey) for name, data in deep.items()
    }


WAYS = ways_to_save(Image.fromarray(np.uint8(np.asarray(PHOTO) // 2 + 120)))


@pytest.mark.parametrize("way", WAYS)
def test_the_same_pixels_however_they_were_saved(way):
    data, expected = WAYS[way]
    assert_close(decode(data), expected.convert("RGB"), levels=2)


def test_nearly_the_same_embedding_however_it_was_saved():
    from sklearn.datasets import load_sample_images

    from forte_ray.encoders.hugging_face import HuggingFaceEncoder
    from forte_ray.encoders.kinds import describe

    try:
        fetch(CHECKPOINTS["dinov2_small"])
    except InputError:
        pytest.skip("dinov2_small is not in the model cache: run `make checkpoints`")
    (spec,) = describe({"net": CHECKPOINTS["dinov2_small"]}, appearance=False)
    encoder = HuggingFaceEncoder(spec, False, "float32")

    def cosine(*images):
        one, other = encoder([spec.geometry.apply(image.convert("RGB")) for image in images], 2)
        return one @ other / np.linalg.norm(one) / np.linalg.norm(other)

    temple, flower = map(Image.fromarray, load_sample_images().images)
    assert cosine(temple, flower) < 0.3
    for way, (data, expected) in ways_to_save(temple).items():
        assert cosine(decode(data), expected) > 0.97, way


def test_transparency_is_white():
    assert_close(decode(encoded(Image.new("RGBA", (4, 4), (9, 9, 9, 0)))), np.full((4, 4, 3), 255))


def test_twelve_bits_in_sixteen_keep_their_shades():
    ramp = np.linspace(0, 4095, 256).astype(np.uint16)[None]
    assert_close(decode(encoded(Image.fromarray(ramp))), np.arange(256)[None, :, None], levels=0.1)


def claiming(width, height):
    data = bytearray(encoded(PHOTO))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


JPEG = encoded(picture(0, size=(400, 400)), "JPEG")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (None, "no image bytes"),
        (b"<html>Not found</html>", "not an image, but a web page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (JPEG[: len(JPEG) * 6 // 10], "truncated"),
        (claiming(90_000, 90_000), "limit of 250 million pixels"),
        (claiming(25_001, 10_000), "limit of 250 million pixels"),
        (claiming(16_320, 12_240), "can't be decoded"),  # a 200-megapixel camera is within the limit
    ],
    ids=["empty", "null", "html", "postscript", "cut", "huge", "just over", "camera"],
)
def test_unreadable_images_say_why(data, message):
    with pytest.raises(Unreadable, match=message):
        isolated(decode, data)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with open(tmp_path / "a.tif", "wb") as file:
        file.truncate(1 << 40)
    assert read(tmp_path)["error"].to_pylist() == ["the file is larger than the limit of 1 GiB"]


@pytest.mark.parametrize("architecture", ["clip", "resnet"])
def test_odd_sizes_and_wrong_names_are_scored(checkpoints, tmp_path, architecture):
    model = Model.fit([picture(seed) for seed in range(60)], encoders=checkpoints(architecture))
    for name, size in [("a.JPG", (1, 1)), ("b.jpg", (1, 1000)), ("c.jpg", (30_000, 1))]:
        (tmp_path / name).write_bytes(encoded(picture(0, size=size), "GIF"))
    assert np.isfinite(model.score(sorted(tmp_path.iterdir()))["score"].to_pylist()).all()


@pytest.mark.may_warn("files_skipped")
def test_every_real_file_is_read_or_is_in_the_docs(real_data, pytestconfig):
    rows, images, unread = read(real_data / "formats").to_pylist(), {}, []
    assert len(rows) == sum(
        p.is_file() and not re.search("LICENSE|README", p.name) for p in (real_data / "formats").rglob("*")
    )
    for row in rows:
        name = row["id"].rpartition("/")[2]
        try:
            images[name] = decode(row[IMAGE])
        except Unreadable:
            unread.append(name)
    manual = (pytestconfig.rootpath / "docs/inputs.md").read_text()
    assert [name for name in unread if name not in manual] == []

    for name in (name for name in images if name.startswith("basi")):  # interlaced
        assert_close(images[name], images[name.replace("basi", "basn")])
    for number in (3, 6, 8):
        assert_close(images[f"Portrait_{number}.jpg"], images["Portrait_1.jpg"], levels=4)
    assert_close(images["kimono.rotate90.avif"], images["kimono.avif"], levels=4)
    assert_close(images["fox.profile0.10bpc.yuv420.avif"], images["fox.profile0.8bpc.yuv420.avif"], levels=4)
    assert_close(images["RGB_12__128x128.heif"], images["RGB_10__128x128.heif"], levels=2)
