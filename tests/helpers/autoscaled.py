"""The body of a test in test_scaling_up.py. It runs in namespaces of its own, with no route out.

Ray's own autoscaler starts workers on this machine, through its fake multi-node provider.
"""

import json
import os
import sys
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

import forte_ray
from helpers import stand_ins
from helpers.machines import DISK, keep_apart, shell
from helpers.samples import write_pictures
from helpers.stand_ins.gpus import pretended


def start_head(workers):
    kinds = {
        "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": workers, "node_config": {}, "min_workers": 0, "max_workers": 1},
    }
    config = {
        "cluster_name": "scaled-to-zero",
        "provider": {
            # By its own name, the provider needs a file of defaults that Ray's wheel lacks.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": FAKE_HEAD_NODE_ID,
        },
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
        "max_workers": 1,
        "idle_timeout_minutes": 10,
        "upscaling_speed": 1,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{name}_commands": []
            for name in (
                "initialization",
                "setup",
                "head_setup",
                "worker_setup",
                "head_start_ray",
                "worker_start_ray",
            )
        },
    }
    Path("cluster.json").write_text(json.dumps(config))
    shell(
        f"RAY_FAKE_CLUSTER=1 AUTOSCALER_UPDATE_INTERVAL_S=1 RAY_CLOUD_INSTANCE_ID={FAKE_HEAD_NODE_ID} "
        f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={FAKE_HEAD_NODE_ID} ray start --head --num-cpus 2 --num-gpus 0 "
        f"--object-store-memory 200000000 --include-dashboard false --temp-dir {DISK}/ray "
        "--autoscaling-config cluster.json > head.log 2>&1 || { cat head.log; false; }"
    )


if __name__ == "__main__":
    keep_apart()
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_enable_autoscaler_v2"] = str(int(sys.argv[2] == "2"))  # noqa: SIM112
    stand_ins.install()
    with pretended():
        start_head(json.loads(sys.argv[1]))
        photos = write_pictures(Path("photos"), range(8))
        summary = forte_ray.embed(photos, "out", encoders="numpy:a", address="127.0.0.1:6379", progress=True)
    assert summary.embedded == 8
