"""The fast forms of an encoder, against the plain network and against each other."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from helpers.meta_device import on_meta_device
from helpers.samples import picture
from transformers.activations import ACT2FN

from forte_ray import InputError, Note
from forte_ray.encoders import backends, hugging_face
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.float_blocks import FloatBlock, PackedBlock, WidenedBlock
from forte_ray.encoders.fused_vit import Affine, FusedViT, VitParts, Weights
from forte_ray.encoders.hugging_face import HuggingFaceEncoder
from forte_ray.encoders.int8 import kernels
from forte_ray.encoders.int8.blocks import Int8Block, gate_of
from forte_ray.encoders.int8.products import native_int8, quantize
from forte_ray.encoders.int8.weights import QuantizedLinear, as_rounded, mixed
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.network import load_network
from forte_ray.encoders.vit_files import parts_in_files

TOWERS = ["dinov2", "clip", "vit_msn", "vit_classifier", "siglip_tower"]
needs_int8 = pytest.mark.skipif(not native_int8(), reason="needs int8 products")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def error(found, expected):
    found, expected = (torch.as_tensor(values).double().flatten(1) for values in (found, expected))
    return ((found - expected).norm(dim=1) / expected.norm(dim=1)).max().item()


@pytest.fixture
def load(checkpoints):
    def encoder(name, precision, gpu=False):
        (spec,) = describe(parse_encoders(checkpoints(name)))
        return HuggingFaceEncoder(spec, gpu, precision)

    return encoder


def pixels(encoder, count=5):
    return [encoder.spec.geometry.apply(picture(seed)) for seed in range(count)]


def block_and_tokens(activation="gelu", width=64):
    """torch's own layer is the reference. Its weights and one channel are large, as in a trained network."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(
        width, 4, 3 * width, 0, ACT2FN[activation], batch_first=True, norm_first=True
    ).requires_grad_(False)
    for norm in (layer.norm1, layer.norm2):
        norm.weight.uniform_(0.2, 3), norm.bias.normal_()
    attention = layer.self_attn
    weights = Weights(
        *(Affine.of(layer.norm1), Affine(attention.in_proj_weight, attention.in_proj_bias.normal_())),
        *map(Affine.of, (attention.out_proj, layer.norm2, layer.linear1, layer.linear2)),
        *(layer.activation, 4, layer.norm1.eps),
    )
    tokens = torch.randn(3, 21, width)
    tokens[:, :, 5] *= 6
    return weights, tokens, layer(tokens) - tokens


@pytest.mark.parametrize("activation", ["gelu", "gelu_pytorch_tanh", "quick_gelu"])
@pytest.mark.parametrize(
    ("kind", "dtype", "most"),
    [
        (FloatBlock, torch.float32, 1e-5),
        pytest.param(
            *(PackedBlock, torch.float32, 1e-5),
            marks=pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN"),
        ),
        (WidenedBlock, torch.bfloat16, 0.03),
        (lambda weights, dtype: FloatBlock(as_rounded(weights), dtype), torch.float32, 0.04),
        pytest.param(Int8Block, None, 0.04, marks=needs_int8),
    ],
)
def test_a_block_adds_what_torchs_own_layer_does(kind, dtype, most, activation):
    weights, tokens, expected = block_and_tokens(activation)
    block, tokens = (kind(weights, dtype), tokens.to(dtype)) if dtype else (kind(weights), tokens)
    before = tokens.clone()
    assert error(block(tokens, False) - tokens, expected) < most
    assert error(block(tokens, True) - tokens[:, :1], expected[:, :1]) < 1.5 * most
    assert torch.equal(tokens, before)


@needs_int8
def test_rounded_weights_in_floating_point_have_the_bias_of_int8():
    """Over many tokens, the noise of int8's inputs averages out, and what its weights do is left."""
    weights, _, _ = block_and_tokens()
    tokens = torch.randn(64) + 0.1 * torch.randn(200, 21, 64)
    blocks = Int8Block(weights), *(FloatBlock(each, torch.float32) for each in (as_rounded(weights), weights))
    int8, rounded, exact = (block(tokens, False).mean(dim=(0, 1)) for block in blocks)
    assert (int8 - rounded).norm() < (int8 - exact).norm() / 5


@pytest.mark.parametrize("size", [0, 1e-3, 50])
def test_levels_span_a_tokens_own_range(size):
    tokens = size * torch.randn(1, 192, generator=torch.Generator().manual_seed(0))
    levels, ranges = np.empty((1, 192), np.uint8), np.empty((1, 2), np.float32)
    kernels.round_scaled(tokens.numpy(), np.ones(192, np.float32), levels, ranges)
    step, least = ranges[0]
    assert (levels.min(), levels.max()) == (0, 255 * bool(size))
    np.testing.assert_allclose(levels * step + least, mixed(tokens), atol=0.51 * step)


def test_mixing_is_a_rotation_that_spreads_each_value():
    matrix = mixed(torch.eye(192))
    assert torch.equal(matrix @ matrix.T, 64 * torch.eye(192))
    assert matrix.count_nonzero(dim=1).tolist() == [64] * 192


def test_int8_rounds_weights_as_it_did_for_stored_models():
    weight = (torch.arange(2 * 64.0) ** 2).sin().view(2, 64)
    assert QuantizedLinear.of(Affine(weight, torch.zeros(2))).qweight[1, :8].tolist() == [
        -25,
        -75,
        41,
        -48,
        10,
        -31,
        22,
        87,
    ]


def test_an_activation_of_another_shape_has_no_int8_form():
    assert gate_of(torch.nn.functional.silu) == pytest.approx([1, 0, 0], abs=1e-6)
    assert gate_of(torch.relu) is None


def test_no_pair_of_weights_can_overflow_16_bits():
    rows = (
        torch.rand(200, 33, generator=torch.Generator().manual_seed(0)) - torch.linspace(0, 1, 200)[:, None]
    )
    counts, steps = quantize(rows)
    assert 255 * counts[:, :32].int().unflatten(1, (16, 2)).sum(dim=2).abs().max() < 2**15
    assert ((counts * steps[:, None] - rows).abs() <= 0.501 * steps[:, None]).all()


@needs_int8
def test_a_cpu_with_only_avx2_gives_the_same_sums():
    program = "from forte_ray.encoders.int8.products import native_int8; print(native_int8())"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "True\n"


@pytest.mark.parametrize("name", TOWERS)
@pytest.mark.parametrize("precision", ["int8", "bfloat16", "float16"])
def test_a_tower_in_low_precision_is_near_float32(load, name, precision):
    low, full = load(name, precision), load(name, "float32")
    assert isinstance(low.backend, FusedViT) and isinstance(full.backend, FusedViT)
    assert 0 < error(low(pixels(low), 4), full(pixels(low), 4)) < 0.03


def test_int8_is_the_same_in_any_batch_and_with_any_threads(load, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    encoder, found = load("dinov2", "int8"), []
    for threads, batch in ((1, 1), (3, 5)):
        encoder.threads(threads)
        found.append(encoder(pixels(encoder), batch))
    assert error(*found) < 1e-6


@pytest.mark.parametrize("name", TOWERS)
def test_only_a_class_token_goes_through_the_last_block(load, name):
    tower, shapes = load(name, "float32").backend, []

    def watched(block, *arguments):
        shapes.append((tokens := block(*arguments)).shape[1])
        return tokens

    tower(torch.zeros(1, 3, 32, 32), [partial(watched, block) for block in tower.blocks])
    assert shapes == ([16, 16] if name == "siglip_tower" else [17, 1])


@pytest.mark.parametrize("tokens", [50, 400])
def test_attention_in_half_precision_is_not_thrown_by_keys_far_from_zero(tokens):
    block = PackedBlock(block_and_tokens()[0], torch.float32)
    query, key, value = torch.randn(3, 2, 4, tokens, 16, generator=torch.Generator().manual_seed(0))
    inputs = [part.bfloat16() for part in (query, key + 30, value)]
    expected = torch.nn.functional.scaled_dot_product_attention(*(part.double() for part in inputs))
    assert (block.attend(*inputs) - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("fault", [lambda self, tokens, only_first: -tokens, None], ids=["wrong", "raising"])
def test_a_form_that_fails_its_check_gives_way_to_the_plain_network(load, fault, monkeypatch):
    sound = load("dinov2", "float32")
    expected = sound(pixels(sound), 4)
    for kind in (FloatBlock, Int8Block):
        monkeypatch.setattr(kind, "__call__", fault)
    with pytest.warns(Note, match="failed its check at load: .* The plain network runs instead"):
        Embedder([sound.spec], precision="float32")
    assert error(load("dinov2", "float32")(pixels(sound), 4), expected) < 1e-5
    with pytest.raises(InputError, match=r"can't run in int8 here: .* Give --precision float32"):
        load("dinov2", "int8")


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_all_blocks_are_one_graph_for_full_batches_alone(load, precision, monkeypatch):
    """torch's tracer is real, and its graph runs as it is. The GPU's test has the compiler too."""
    graphs, calls = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *tensors: calls.append(None) or graph(*tensors)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(backends, "native_int8", lambda: False)
    encoder = load("siglip_tower", precision)
    expected = encoder(pixels(encoder, 7), 3)
    assert encoder.compile(3), encoder.remarks
    calls.clear()
    assert error(encoder(pixels(encoder, 7), 3), expected) < 1e-5
    assert (len(graphs), len(calls)) == (1, 2 * 2)


def test_a_compiler_that_is_wrong_is_not_used(load, monkeypatch):
    monkeypatch.setattr(
        torch, "compile", lambda *_, **__: lambda block, tokens, only_first: tokens * torch.nan
    )
    encoder = load("dinov2", "float32")
    assert not encoder.compile(5)
    assert "The uncompiled one runs instead" in encoder.remarks[0]
    assert np.isfinite(encoder(pixels(encoder), 5)).all()


@needs_gpu
@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_compiled_on_a_gpu(load, precision):
    encoder = load("dinov2", precision, gpu=True)
    assert encoder.compile(32), encoder.remarks
    assert encoder.backend.blocks[0].weights.qkv.weight.is_cuda
    images = pixels(encoder, 40)
    assert error(encoder(images, 32), load("dinov2", "float32")(images, 4)) < 0.05


@needs_gpu
@pytest.mark.parametrize("name", ["dinov2", "resnet"])
def test_float32_on_a_gpu_is_not_tf32(load, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    encoder = load(name, "float32", gpu=True)
    assert encoder._pass(pixels(encoder))[0].is_cuda
    assert error(encoder(pixels(encoder), 4), load(name, "float32")(pixels(encoder), 4)) < 2e-5
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.mark.parametrize(
    ("processor", "package"),
    [("DINOv3ViTImageProcessor", "torchvision"), ("TimmWrapperImageProcessor", "timm")],
)
def test_a_package_that_a_processor_needs_is_named(checkpoints, tmp_path, processor, package):
    if getattr(hf.utils, f"is_{package}_available")():
        pytest.skip(f"{package} is installed")
    folder = shutil.copytree(checkpoints("dinov2"), tmp_path / "net")
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": processor}))
    with pytest.raises(InputError, match=rf"needs .*{package}.*: pip install 'timm.* torchvision"):
        describe({"net": str(folder)})


@pytest.mark.parametrize(
    ("name", "size"), [("dinov2", (32, 32)), ("dinov2", (24, 24)), ("vit_msn", (32, 32))]
)
def test_weights_from_the_file_give_what_those_from_transformers_do(checkpoints, name, size):
    folder = Path(checkpoints(name))
    network = load_network(folder)[0].requires_grad_(False)
    trial = backends.trial_pixels(size, torch.device("cpu"))
    ours, theirs = (
        backends.fused_vit_of(parts, "float32")(trial)[0]
        for parts in (parts_in_files(folder, size, torch.device("cpu")), VitParts.of(network, size))
    )
    assert error(ours, theirs) < 1e-6


@pytest.mark.parametrize("precision", ["bfloat16", "float32", "int8"])
def test_no_weight_or_constant_is_left_on_the_cpu(checkpoints, monkeypatch, precision):
    (spec,) = describe(parse_encoders(checkpoints("dinov2")))
    with on_meta_device() as meta:
        monkeypatch.setattr(hugging_face, "device_for", lambda gpu: meta)
        monkeypatch.setattr(hugging_face, "require_close", lambda *arguments: None)
        encoder = HuggingFaceEncoder(spec, True, precision)
        outputs = encoder.on_device(torch.empty((5, 32, 32, 3), dtype=torch.uint8, device=meta), 4)
    assert isinstance(encoder.backend, FusedViT) and outputs.shape == (5, sum(spec.columns.values()))


def test_a_kernel_that_a_checkpoint_names_on_the_hub_is_not_fetched(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints("clip"), tmp_path / "clip")
    config = json.loads((folder / "config.json").read_text())
    config["attn_implementation"] = config["vision_config"]["attn_implementation"] = "somebody/kernel"
    (folder / "config.json").write_text(json.dumps(config))
    assert load_network(folder)[0].vision_model.config._attn_implementation == "sdpa"
