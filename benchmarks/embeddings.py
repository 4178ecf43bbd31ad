"""False alarms and AUROC of each detector on ready embeddings, over five seeds."""

import os
from pathlib import Path

import numpy as np
from tasks import TASKS, auroc, load_task

from forte_ray import Model


def main() -> None:
    print("| Task | Detector | Ordinary rows flagged | AUROC |\n|---|---|---|---|")
    for task in TASKS:
        reference, ordinary, novel = load_task(Path(os.environ["FORTE_RAY_DATA"]), task)
        for detector in ("margin", "gmm", "kde", "ocsvm"):
            flagged, areas = [], []
            for seed in range(5):
                model = Model.fit(reference, detector=detector, seed=seed)
                fresh, strange = model.score(ordinary, alpha=0.05), model.score(novel)
                flagged.append(100 * np.mean(fresh["is_outlier"].to_numpy()))
                areas.append(auroc(fresh["score"].to_numpy(), strange["score"].to_numpy()))
            print(
                f"| `{task}` | `{detector}` | {np.mean(flagged):.1f}% ({min(flagged):.1f} to {max(flagged):.1f}) "
                f"| {np.mean(areas):.1f} ({min(areas):.1f} to {max(areas):.1f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
