"""What a user would write in place of `score`: `peers.py loader|ray_data CHECKPOINT TARS`. Both only embed."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from workloads import bare_loop, files_in

ON_GPU = torch.cuda.is_available()
BATCH = 256 if ON_GPU else 32


class Embed:
    def __init__(self, checkpoint: str) -> None:
        import transformers

        self._device, self._dtype = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
        network = transformers.AutoModel.from_pretrained(checkpoint, use_kernels=False)
        self._network = network.to(self._device, self._dtype).eval()

    @torch.inference_mode()
    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        pixels = torch.as_tensor(batch["pixels"]).to(self._device).permute(0, 3, 1, 2)
        embeddings = self._network(((pixels / 255 - 0.45) / 0.225).to(self._dtype)).pooler_output
        return {"embedding": embeddings.float().cpu().numpy()}


def decoded(tar: Path) -> np.ndarray:
    return np.stack(list(map(bare_loop, files_in(tar))))


def loader(checkpoint: str, tars: list[Path]) -> list[np.ndarray]:
    """A DataLoader with a worker for each core."""
    embed = Embed(checkpoint)
    shards = torch.utils.data.DataLoader(
        tars,
        None,
        num_workers=os.cpu_count(),
        collate_fn=lambda tar: torch.from_numpy(decoded(tar)),
        pin_memory=ON_GPU,
        multiprocessing_context="fork",
    )
    return [embed({"pixels": batch})["embedding"] for shard in shards for batch in shard.split(BATCH)]


def ray_data(checkpoint: str, tars: list[Path]) -> list[np.ndarray]:
    """Ray Data's usual pipeline: Pillow in tasks, and an actor that only embeds."""
    import ray.data

    from forte_ray.engine.cluster.embedded import embedded_cluster

    with embedded_cluster(False, log_to_driver=False):
        rows = ray.data.from_items([{"tar": str(tar)} for tar in tars], override_num_blocks=len(tars))
        rows = rows.map_batches(lambda batch: {"pixels": decoded(Path(batch["tar"][0]))}, batch_size=1)
        rows = rows.map_batches(
            Embed,
            fn_constructor_args=(checkpoint,),
            batch_size=BATCH,
            num_cpus=0,  # which leaves every core to the tasks
            num_gpus=int(ON_GPU),
            compute=ray.data.ActorPoolStrategy(size=1),
        )
        return [batch["embedding"] for batch in rows.iter_batches(batch_size=4096)]


if __name__ == "__main__":
    name, checkpoint, folder = sys.argv[1:]
    pipeline = {"loader": loader, "ray_data": ray_data}[name]
    print(sum(map(len, pipeline(checkpoint, sorted(Path(folder).glob("*.tar"))))), "images are embedded.")
