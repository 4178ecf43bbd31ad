"""Which members of an archive are images, and which of those belong together."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from forte_ray.images.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.files import Files
from forte_ray.sources.formats.archives import sample_key
from forte_ray.sources.formats.label_maps import label_maps
from forte_ray.storage.paths import File


def images_among(archive: File, paths: Sequence[str], members: Sequence[int], scored: set[int]) -> list[int]:
    """Return the members that are images, scored or not. Label maps are none, unless there is nothing else."""
    pictures = [
        p for p in members if p in scored or paths[p].lower().endswith(IMAGE_SUFFIXES + VOLUME_SUFFIXES)
    ]
    if not pictures:
        return []
    top = archive.location.at("/")
    files = Files.of(top, ((f"/{paths[place]}", 0, "") for place in pictures))
    labels = {address[1:] for address, _, _ in files.where(label_maps(files)).listing()}
    images = [place for place in pictures if paths[place] not in labels]
    return images if scored.intersection(images) else pictures


def samples_in(paths: Sequence[str], members: Sequence[int], images: Collection[int]) -> Iterator[list[int]]:
    """Yield the images of each sample. Files that only have dots in their names, such as `cat.1.jpg`, are none."""
    by_key = defaultdict[str, list[int]](list)
    for place in members:
        by_key[sample_key(paths[place])].append(place)
    for key, sample in by_key.items():
        stems = {place: paths[place].rpartition(".")[0] for place in sample}
        described = {stem for place, stem in stems.items() if place not in images}
        in_sample = [place for place in sample if place in images]
        are_numbered = all(re.search(r"\d", stem[len(key) :]) for stem in stems.values())
        have_own_side_files = key not in stems.values() and all(
            stems[place] in described for place in in_sample
        )
        has_repeats = len({paths[place] for place in sample}) < len(sample)
        if not (are_numbered or have_own_side_files or has_repeats):
            yield in_sample
