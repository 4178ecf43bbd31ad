import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers as hf
from fetch_checkpoints import REAL_ENCODERS
from helpers.samples import picture
from helpers.tiny_checkpoints import ARCHITECTURES, class_token, plain_call, pooler
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image

from forte_ray import InputError, hardware
from forte_ray.encoders.catalogue import CHECKPOINTS, parse_encoders
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.files import fetch
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.pixels import to_pixels
from forte_ray.images import shaping
from forte_ray.images.decoding import decode, decode_picture
from forte_ray.images.geometry import Geometry
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.in_memory.rows import image_rows


@pytest.fixture(scope="module")
def photos():
    china, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    return [china, flower.crop((200, 0, 431, 427)), china.resize((32, 32))]


@pytest.fixture
def pillows_resizing(monkeypatch):
    monkeypatch.setattr(Geometry, "apply", Geometry.by_pillow)


def embed(specs, images, gpu=False, precision="float32", column="embedding"):
    table = Embedder(specs, gpu=gpu, precision=precision)(to_pixels(*next(iter(image_rows(images))), specs))
    return np.stack(table[f"{column}_{specs[0].name}"].to_pylist())


def relative_error(found, expected):
    assert found.shape == expected.shape
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_matches_the_plain_call(name, checkpoints, photos, pillows_resizing):
    model_class, _, _, call = ARCHITECTURES[name]()
    specs = describe(parse_encoders(checkpoints(name)))
    assert (
        relative_error(embed(specs, photos), plain_call(model_class, call, checkpoints(name), photos)) < 1e-4
    )
    assert (specs[0].preprocessing is None) == (name == "siglip2")
    assert EncoderSpec.from_json(json.loads(json.dumps(specs[0].to_json()))) == specs[0]


def test_the_papers_encoders_keep_their_crops_and_so_have_no_patches(checkpoints, photos, pillows_resizing):
    folders = {"clip": "clip", "vit_msn": "vit_msn", "dinov2_base": "dinov2"}
    specs = describe({name: checkpoints(folder) for name, folder in folders.items()})
    expected = plain_call(hf.Dinov2Model, class_token, checkpoints("dinov2"), photos, whole=False)
    assert relative_error(embed(specs[2:], photos), expected) < 1e-4
    assert not any(spec.patch_grid for spec in specs if spec.name == "dinov2_base")


def test_appearance_by_hand(photos, pillows_resizing):
    try:
        folder, _ = fetch(CHECKPOINTS["dinov2_small"])
    except InputError:
        pytest.skip("dinov2_small is not in the model cache: run `make checkpoints`")

    def by_hand(model, inputs):
        blocks, tokens = [], model.embeddings(inputs["pixel_values"])
        for block in model.encoder.layer[:8]:
            blocks.append(tokens := block(tokens))
        four, six, eight = (blocks[number - 1] for number in (4, 6, 8))
        spread = (six[:, 1:].std(1, correction=0) + 1e-3).log()
        means = four[:, 1:].mean(1), six[:, 1:].mean(1)
        return torch.hstack(
            [four[:, 0], six[:, 0], *means, spread, eight[:, 1:].amax(1), eight[:, 1:].amin(1)]
        )

    found = embed(describe(parse_encoders("fast")), photos, column="appearance")
    np.testing.assert_allclose(found, plain_call(hf.Dinov2Model, by_hand, folder, photos), atol=2e-3)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_gives_each_image_its_own_appearance(name, checkpoints, photos):
    specs = describe(parse_encoders(checkpoints(name)))
    assert bool(specs[0].appearance.token) == (name not in ("siglip_tower", "siglip2", "resnet"))
    alone = np.vstack([embed(specs, [photo], column="appearance") for photo in photos])
    assert relative_error(embed(specs, photos, column="appearance"), alone) < 1e-4
    assert len(np.unique(alone, axis=0)) == len(photos)


@pytest.mark.parametrize(
    ("preset", "name", "edge"),
    [
        ("fastest", "dinov2_small", 168),
        pytest.param("default", "dinov2_base", 196, marks=pytest.mark.slow),
    ],
)
def test_a_preset_sees_the_whole_image_smaller(preset, name, edge, photos, pillows_resizing):
    try:
        folder, _ = fetch(CHECKPOINTS[name])
    except InputError:
        pytest.skip(f"{name} is not in the model cache: run `make checkpoints`")
    sizes = {"size": {"height": edge, "width": edge}, "do_center_crop": False}
    inputs = hf.AutoImageProcessor.from_pretrained(folder, backend="pil", **sizes)(
        photos, return_tensors="pt"
    )
    expected = class_token(hf.Dinov2Model.from_pretrained(folder), inputs).detach().numpy()
    assert relative_error(embed(describe(parse_encoders(preset)), photos), expected) < 1e-4
    assert list(parse_encoders(CHECKPOINTS[name])) == [name]


@pytest.mark.parametrize("name", REAL_ENCODERS)
@pytest.mark.slow
def test_a_real_encoder_matches_the_plain_call(name, photos, request):
    try:
        folder, _ = fetch(CHECKPOINTS[name])
    except InputError:
        pytest.skip(f"{name} is not in the model cache: run `make checkpoints`")
    plain = (hf.SiglipVisionModel, pooler) if name == "siglip" else (hf.Dinov2Model, class_token)
    expected, specs = plain_call(*plain, folder, photos), describe(parse_encoders(name))
    assert specs[0].preprocessing
    assert relative_error(embed(specs, photos, precision="auto"), expected) < 0.06
    assert relative_error(embed(specs, photos, precision="int8"), expected) < 0.15
    request.getfixturevalue("pillows_resizing")
    assert relative_error(embed(specs, photos), expected) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["dinov2", "clip", "siglip2"])
@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_on_a_gpu(name, precision, checkpoints, photos):
    specs = describe(parse_encoders(checkpoints(name)))
    (encoder,) = Embedder(specs, gpu=True, precision=precision, batch_size=4).encoders
    assert encoder._pass(
        [np.zeros((*(specs[0].geometry.crop if specs[0].geometry else (32, 32)), 3), np.uint8)]
    )[0].is_cuda
    for column in ("embedding", "appearance"):
        found = embed(specs, photos, gpu=True, precision=precision, column=column)
        assert relative_error(found, embed(specs, photos, column=column)) < 0.05


def test_half_precision_only_where_it_is_fast(monkeypatch):
    for features, expected in [({"avx2": True}, torch.float32), ({"amx_bf16": True}, torch.bfloat16)]:
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda features=features: features)
        assert hardware.fastest_dtype(torch.device("cpu")) == expected
    for major, expected in [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)]:
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, major=major: (major, 0))
        assert hardware.fastest_dtype(torch.device("cuda")) == expected


def test_each_image_is_decoded_once_and_equal_geometries_share_pixels(checkpoints, monkeypatch):
    specs = describe(parse_encoders([checkpoints(name) for name in ("vit_msn", "dinov2", "vit_mae")]))
    decoded = []
    monkeypatch.setattr(
        shaping, "decode_picture", lambda image, *_: decoded.append(image) or decode_picture(image)
    )
    table = to_pixels(*next(iter(image_rows([picture(0), picture(1, size=(1, 30_000))]))), specs)
    assert len(decoded) == 2

    def pixel_columns():
        return sum(name.startswith("__pixels") for name in table.column_names)

    assert pixel_columns() == 2
    for position, left in enumerate([2, 1, 0]):
        table = Embedder([specs[position]], specs[position + 1 :])(table)
        assert pixel_columns() == left
    assert table["error"].null_count == 2


def test_a_very_thin_image_is_cut_from_its_centre():
    image, geometry = picture(0, size=(20, 2000)), Geometry(36, None, (32, 32), Image.Resampling.BICUBIC)
    expected = np.asarray(image.resize((36, 3600), Image.Resampling.BICUBIC), int)[1784:1816, 2:34]
    assert np.abs(geometry.apply(image) - expected).max() <= 2


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from(list(Image.Resampling)), st.booleans())
def test_fast_resizing_is_within_rounding_of_pillows(photos, width, height, resample, stretch):
    geometry = (
        Geometry(None, (50, 70), (48, 64), resample) if stretch else Geometry(73, None, (64, 64), resample)
    )
    image = photos[0].resize((width, height))
    gaps = np.abs(geometry.apply(image).astype(int) - geometry.by_pillow(image))
    assert gaps.max() <= 8  # Pillow takes tall images in the other order, and so clips elsewhere
    assert gaps.mean() < 0.35


def test_a_large_jpeg_is_decoded_small_and_looks_the_same(photos):
    geometry, exif = Geometry(256, None, (224, 224), Image.Resampling.BICUBIC), Image.Exif()
    exif[0x0112] = 6
    photos[0].resize((3001, 2203)).save(file := io.BytesIO(), "JPEG", exif=exif)
    assert decode(file.getvalue(), 512).size == (551, 751)
    found = (
        shaping.shape_batch([file.getvalue()], shaping.Request([geometry]))
        .pixels[0]
        .data.reshape(224, 224, 3)
    )
    assert (
        np.abs(found.astype(int) - geometry.by_pillow(ImageOps.exif_transpose(Image.open(file)))).mean() < 3
    )
    _, whole = shaping.shape_batch([file.getvalue()], shaping.Request([geometry, None])).pixels
    assert whole.shapes.tolist() == [[3001, 2203]]


def test_threads_share_out_passes_and_leave_torchs_setting_alone(checkpoints, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    specs = describe(parse_encoders([checkpoints("dinov2"), checkpoints("clip")]))
    images = [picture(seed) for seed in range(7)]
    torch.set_num_threads(1)
    expected = np.vstack([embed(specs, [image]) for image in images])
    torch.set_num_threads(3)
    assert relative_error(embed(specs, images), expected) < 1e-5
    with ThreadPoolExecutor() as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3


def test_names():
    assert parse_encoders("default") == {"dinov2_base_196": "facebook/dinov2-base"}
    assert list(parse_encoders("large")) == ["dinov2_base", "siglip"]
    assert list(parse_encoders("paper, fast,clip")) == ["clip", "vit_msn", "dinov2_base", "dinov2_small"]
    assert parse_encoders(["google/siglip-base-patch16-224", "org/my-net.v2", "/x/y/", "ours=/z"]) == {
        "siglip": "google/siglip-base-patch16-224",
        "my_net_v2": "org/my-net.v2",
        "y": "/x/y/",
        "ours": "/z",
    }
    with pytest.raises(InputError, match="Both a/net and b/net would be called net"):
        parse_encoders("a/net,b/net")
    with pytest.raises(InputError, match="No encoder"):
        parse_encoders(" ,")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("dinov3", "There is no encoder called dinov3.*dinov2_base"),
        ("nobody/nothing", "Can't get the checkpoint nobody/nothing: .*give its folder"),
        ("/no/such/folder", "Can't get the checkpoint /no/such/folder"),
    ],
)
def test_a_checkpoint_that_cannot_be_had(item, message):
    with pytest.raises(InputError, match=message):
        describe(parse_encoders(item))


@pytest.fixture
def copy(checkpoints, tmp_path):
    return Path(shutil.copytree(checkpoints("dinov2"), tmp_path / "copy"))


def test_missing_weights_are_not_made_up(copy):
    weights = load_file(copy / "model.safetensors")
    del weights["embeddings.cls_token"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(InputError, match=r"no weights for embeddings\.cls_token"):
        describe({"net": str(copy)})


@pytest.mark.parametrize("name", ["model.safetensors", "preprocessor_config.json", "config.json"])
def test_a_damaged_checkpoint(copy, name):
    (copy / name).write_bytes(b"{")
    with pytest.raises(InputError, match="Can't use the checkpoint"):
        describe({"net": str(copy)})


def test_a_folder_may_move_but_not_change(copy, checkpoints):
    (spec,), (original,) = describe({"net": str(copy)}), describe({"net": checkpoints("dinov2")})
    assert spec.difference(original) is None
    config = copy / "preprocessor_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"image_mean": [0, 0, 0]}))
    with pytest.raises(InputError, match="has changed since it was recorded"):
        Embedder([spec])


def test_a_hub_checkpoint_with_only_older_weights(
    pillows_resizing, copy, checkpoints, photos, tmp_path, monkeypatch
):
    """As the paper's CLIP is published."""
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    snapshot, online = tmp_path / "0123abc", []
    snapshot.mkdir()

    def snapshot_download(checkpoint, *, allow_patterns, local_files_only, **_):
        online.append(not local_files_only)
        for path in (path for pattern in allow_patterns for path in copy.glob(pattern)):
            shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    specs = describe(parse_encoders("org/net"))
    assert specs[0].revision == "0123abc"
    online.clear()
    expected = plain_call(hf.Dinov2Model, class_token, checkpoints("dinov2"), photos)
    assert relative_error(embed(specs, photos), expected) < 1e-4
    assert online == [False]  # a known revision comes from the cache
    assert describe(parse_encoders("org/net@0123abc")) == specs
    assert online == [False, False]
