"""The files that say how many samples a set's shards hold. A loader that trusts an old count runs out of data."""

import json
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

COUNT_FILE = r"(^|/)(sizes\.json|_info\.json|[^/]*_stats\.json)$"  # of OpenCLIP, timm and img2dataset


def recounted(address: str, data: bytes, samples: Mapping[str, int]) -> bytes:
    """Return such a file with true counts. ``samples`` has those of the shards that have lost some, by address."""
    folder, name = posixpath.split(address)

    def count_of(shard: str, before: int) -> int:
        return samples.get(posixpath.join(folder, shard), before)

    with suppress(ValueError, TypeError, KeyError, AttributeError):  # it is a file of another kind
        content: Any = json.loads(data)
        if name == "sizes.json":
            content = {shard: count_of(shard, count) for shard, count in content.items()}
        elif name == "_info.json":
            for split in content["splits"].values():
                split["shard_lengths"] = list(map(count_of, split["filenames"], split["shard_lengths"]))
                split["num_samples"] = sum(split["shard_lengths"])
        else:
            left = count_of(name.removesuffix("_stats.json") + ".tar", content["successes"])
            content |= {"count": content["count"] - content["successes"] + left, "successes": left}
            if "success" in content.get("status_dict", ()):
                content["status_dict"]["success"] = left
        return data if content == json.loads(data) else json.dumps(content, indent=4).encode()
    return data
