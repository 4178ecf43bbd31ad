"""The makers' engines on DINOv2-base, beside ours. It needs `pip install openvino nncf onnx onnxruntime torchao`."""

import contextlib
import copy
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from detection import table
from encoders import processed, processors
from timing import hardware, seconds

from forte_ray.encoders.backends import fused_vit_of
from forte_ray.encoders.catalogue import CHECKPOINTS
from forte_ray.encoders.fused_vit import VitParts

# Both engines report their use to their makers unless they are kept from it.
sys.modules["openvino_telemetry"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Run = Callable[[torch.Tensor], Any]


class Pooled(torch.nn.Module):
    def __init__(self, folder: str) -> None:
        super().__init__()
        model = hf.AutoModel.from_pretrained(folder).eval()
        self.network = getattr(model, "vision_model", model)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(pixels).pooler_output


def _converted(model: Pooled) -> Any:
    import openvino

    example = torch.zeros(1, 3, 224, 224)
    return openvino.convert_model(model, example_input=example, input=example.shape)


def _compiled(graph: Any, **settings: object) -> Any:
    import openvino

    return openvino.compile_model(graph, "CPU", {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 128, **settings})


def openvino_loop(folders: Sequence[str]) -> Callable[[Sequence[bytes]], None]:
    """The plain loop on the fastest engine that keeps the embeddings, with an image under way on each core."""
    import nncf
    import openvino

    graphs = (nncf.compress_weights(_converted(Pooled(folder))) for folder in folders)
    queues = [openvino.AsyncInferQueue(_compiled(g, PERFORMANCE_HINT="THROUGHPUT")) for g in graphs]
    own = processors(folders)

    def run(files: Sequence[bytes]) -> None:
        for start in range(0, len(files), 32):
            for queue, inputs in zip(queues, processed(files[start : start + 32], own), strict=True):
                for pixels in inputs["pixel_values"].numpy():
                    queue.start_async(pixels[None])
                queue.wait_all()

    return run


def _openvino(model: Pooled, calibration: torch.Tensor) -> Iterator[tuple[str, Run]]:
    import nncf

    graph, rows = _converted(model), nncf.Dataset(list(calibration[:, None].numpy()))
    for name, own in {
        "float32": graph,
        "int8, dynamic": nncf.compress_weights(graph.clone()),
        "int8, calibrated": nncf.quantize(graph.clone(), rows, model_type=nncf.ModelType.TRANSFORMER),
    }.items():
        network = _compiled(own, INFERENCE_NUM_THREADS=1, INFERENCE_PRECISION_HINT="f32")
        yield f"OpenVINO, {name}", lambda pixels, network=network: network(pixels.numpy())[0]


def _onnx_runtime(model: Pooled, calibration: torch.Tensor) -> Iterator[tuple[str, Run]]:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        files = {
            name: f"{folder}/{n}.onnx"
            for n, name in enumerate(["float32", "int8, dynamic", "int8, in blocks"])
        }
        whole, dynamic, in_blocks = files.values()
        torch.onnx.export(model, (calibration[:1],), whole, dynamo=False, input_names=["x"], opset_version=20)
        quantize_dynamic(whole, dynamic, per_channel=True, op_types_to_quantize=["MatMul"])
        (blocks := MatMulNBitsQuantizer(whole, bits=8, is_symmetric=True, accuracy_level=4)).process()
        blocks.model.save_model_to_file(in_blocks)
        for name, file in files.items():
            session = onnxruntime.InferenceSession(file, options)
            yield f"ONNX Runtime, {name}", lambda pixels, own=session: own.run(None, {"x": pixels.numpy()})[0]


def _torch(model: Pooled, calibration: torch.Tensor) -> Iterator[tuple[str, Run]]:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    yield "Transformers, float32", model
    tower = fused_vit_of(VitParts.of(model.network, (224, 224)), "int8")
    yield "Ours, int8", lambda pixels: tower(pixels)[0]
    quantize_(own := copy.deepcopy(model), Int8DynamicActivationInt8WeightConfig())
    yield "torchao, int8, compiled", torch.compile(own, options={"freezing": True})


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    flowers = sorted((Path(os.environ["FORTE_RAY_DATA"]) / "images/flowers").rglob("*.jpg"))[::10]
    model = Pooled(folder := CHECKPOINTS["dinov2_base"])
    (inputs,) = processed([file.read_bytes() for file in flowers], processors([folder]))
    tested, calibration = inputs["pixel_values"][::3], inputs["pixel_values"][1::3]
    with contextlib.redirect_stdout(sys.stderr):
        runs = dict(
            pair for engine in (_torch, _openvino, _onnx_runtime) for pair in engine(model, calibration)
        )
    times = np.min(
        [[seconds(lambda r=run: r(tested[:1])) for run in runs.values()] for _ in range(8)], axis=0
    )
    expected, lines = model(tested), {}
    for (name, run), took in zip(runs.items(), times, strict=True):
        found = torch.cat([torch.as_tensor(run(pixels[None])) for pixels in tested])
        lines[name] = [f"{times[0] / took:.1f}", f"{torch.cosine_similarity(found, expected).mean():.3f}"]
    print(hardware())
    table(["Engine", "Speed", "Cosine"], lines)


if __name__ == "__main__":
    main()
