"""Learn a bank from the patches of some training images, each of which has a marked copy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from forte_ray.detection.patches import offsets_for
from forte_ray.detection.tails import tail_of
from forte_ray.executor import Arrays
from forte_ray.images.marks import MARKS
from forte_ray.schema.patch_bank import MAPS, TOP, patch_maps

_TRUSTED_PATCHES = 4096
_AXES = 127  # with one more coordinate, a width that suits matrix units
_FOR_SCATTER = 16_384  # patches
_RIDGE = 0.05  # in mean variances
_MARKED_SHARE = 0.02  # of the patches, by which marks weigh in a head's scatter
_MARKED_CHANGE = 0.5  # of the greatest change in a copy, from which a patch counts as marked
_FOLDS = 3
_IMAGES_AT_ONCE = 8
# How often distance ranks a blemished copy above an unmarked image. Between these, the view takes the lead.
_FINDS_NOTHING, _FINDS_MUCH = 0.65, 0.75
_SMALL_WORD, _LARGE_WORD = 0.08, 0.12  # as shares of the picture. The smallest font fills more of a tiny one.
_HUGE_WORD = 0.18  # as in pictures of under about 40 pixels
_ORDINARY_HEAT = 0.9  # the share of ordinary images whose patches stay under 0 in the leading map


class PatchSample(NamedTuple):
    plain: np.ndarray  # (n, patches, width)
    marked: np.ndarray  # the same, of the copies
    kinds: np.ndarray  # (n,) of their marks
    groups: np.ndarray  # (n,) equal for images that depend on each other

    def select(self, which: np.ndarray) -> "PatchSample":
        return PatchSample(*(array[which] for array in self))


def learn_bank(sample: PatchSample) -> tuple[Arrays, np.ndarray]:
    """Return a bank's arrays, and the (n, MEASURES) values of the sample's images as if each had been left out.

    Besides those of ``_searched``, a bank has for each map the ``zeros`` and ``units`` of heat. Its ``weights`` are
    the lead and the coarseness of a ``PatchView``.
    """
    folds = np.unique(sample.groups, return_inverse=True)[1] % _FOLDS
    plain, marked = np.zeros((2, len(folds), len(MAPS), sample.plain.shape[1]), np.float32)
    for fold in np.unique(folds):
        held_out = folds == fold
        arrays = _searched(sample.select(~held_out))
        plain[held_out], marked[held_out] = (_maps(images[held_out], arrays) for images in sample[:2])

    values = _top_means(plain)
    blemished = _top_means(marked[sample.kinds == "blemish"])
    finds = (blemished[:, None, 0] > values[:, 0]).sum() / max(len(blemished) * len(values), 1)
    sizes = [
        len(patches) / plain.shape[2] for patches in _marked_patches(sample.select(sample.kinds == "overlay"))
    ]
    word = np.median(sizes or 0)
    coarseness = np.interp(word, [_SMALL_WORD, _LARGE_WORD], [0, 1])
    # Tiny pictures, such as digits, may be as alike as parts are, but have no small details.
    lead = np.interp(finds, [_FINDS_NOTHING, _FINDS_MUCH], [0, 1]) * (word < _HUGE_WORD)
    units = np.array([tail_of(of_map)[-1] for of_map in values.T])
    handicaps = offsets_for(lead).max() - offsets_for(lead)
    zeros = np.quantile(values, _ORDINARY_HEAT, axis=0) + handicaps * units
    extents = (plain > zeros[:, None]).any(axis=1).mean(axis=1)
    arrays = _searched(sample) | {
        "weights": np.array([lead, coarseness]),
        "zeros": zeros,
        "units": units,
    }
    return arrays, np.column_stack([values, extents])


def _maps(images: np.ndarray, arrays: Arrays) -> np.ndarray:
    blocks = np.split(images, range(_IMAGES_AT_ONCE, len(images), _IMAGES_AT_ONCE))
    return np.concatenate([patch_maps(block.astype(np.float32), arrays) for block in blocks])


def _top_means(maps: np.ndarray) -> np.ndarray:
    return np.sort(maps, axis=2)[..., -TOP:].mean(axis=2, dtype=np.float64)


def _searched(sample: PatchSample) -> Arrays:
    """Return the arrays that ``patch_maps`` takes.

    These are the patches' ``centre``, their main ``axes``, and the ``heads``. ``trusted`` has a column for each of
    some random patches: minus twice its place on the axes, and then its squared length.
    """
    patches = sample.plain.reshape(-1, sample.plain.shape[2])
    drawn = patches[np.random.default_rng(0).permutation(len(patches))[:_FOR_SCATTER]].astype(np.float32)
    centre = drawn.mean(axis=0)
    drawn -= centre
    scatter = drawn.T @ drawn / len(drawn)
    width = len(scatter)
    _, axes = linalg.eigh(scatter, subset_by_index=[max(0, width - _AXES), width - 1])
    along = drawn[:_TRUSTED_PATCHES] @ axes
    heads = [_head(scatter, _marked_patches(sample.select(sample.kinds == kind)), centre) for kind in MARKS]
    return {
        "centre": centre,
        "axes": np.ascontiguousarray(axes),
        "trusted": np.vstack([-2 * along.T, np.square(along).sum(axis=1)]),
        "heads": np.column_stack(heads).astype(np.float32),
    }


def _marked_patches(sample: PatchSample) -> Iterable[np.ndarray]:
    """Yield the patches of each copy that its mark lies on. They are those that have changed most."""
    for plain, marked in zip(sample.plain, sample.marked, strict=True):
        changes = np.linalg.norm(marked.astype(np.float32) - plain, axis=1)
        yield marked[changes > _MARKED_CHANGE * changes.max()]


def _head(scatter: np.ndarray, marked: Iterable[np.ndarray], centre: np.ndarray) -> np.ndarray:
    """Return Fisher's discriminant, which gives 0 to the mean trusted patch and 1 to the mean marked one."""
    offsets = np.vstack([np.empty((0, len(centre))), *marked]) - centre
    if not len(offsets):
        return np.zeros(len(centre))
    mean = offsets.mean(axis=0)
    within = scatter + _MARKED_SHARE * (offsets - mean).T @ (offsets - mean) / len(offsets)
    ridge = _RIDGE * within.diagonal().mean() + 1e-12
    weights = linalg.solve(within + ridge * np.eye(len(within)), mean, assume_a="pos")
    return weights / (mean @ weights)
