"""Plain measures of a slice's quality. Stored models hold them, so their values must not change.

Each is a logarithm of a ratio, or a correlation, so that no scaling of the voxels moves it.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

_EDGE = 256  # a larger picture is shrunk first
_BODY_LEVEL, _LEAST_BODY_LEVEL = 0.12, 8  # as a share of the brightest tissue, and in levels of 255
_CORE_DEPTH = 0.25  # of the body's greatest depth. In a head, the core lies inside the skull.
_FEWEST_PIXELS = 200
_EDGES_WEIGHT = 0.4  # in the sharpness, beside fine detail. Both then vary as much between good scans.
_GRAIN_LEFT = 0.03  # the share of plain noise's variance that outlasts the second smoothing
_LIKE_TISSUE = 0.3  # how far a level may be from the core's median, as a share of that


def quality_of(picture: Image.Image) -> dict[str, float]:
    """Return those of the properties of quality that a slice allows. One that is nearly empty has none."""
    grey = picture.convert("L")
    grey.thumbnail((_EDGE, _EDGE))
    levels = np.asarray(grey, np.float32)
    body = _body(levels)
    depth = ndimage.distance_transform_cdt(np.pad(body, 1), "taxicab")[1:-1, 1:-1]
    core = depth > _CORE_DEPTH * depth.max()
    if core.sum() < _FEWEST_PIXELS or min(levels.shape) < 2:
        return {}

    tissue = np.median(levels[core]) + 1
    smooth, smoother, smoothest = (ndimage.gaussian_filter(levels, sigma) for sigma in (1, 2, 4))
    detail = np.abs(smooth - smoother)
    edges = np.hypot(*np.gradient(np.log(levels + 0.1 * tissue)))
    rows, columns = np.nonzero(body)
    with np.errstate(all="ignore"):
        fine_share = detail[core].mean() / np.abs(smoother - smoothest)[core].mean()
        measures = {
            "tissue_sharpness": np.log(fine_share) + _EDGES_WEIGHT * np.log(np.percentile(edges[body], 97)),
            "tissue_contrast": _contrast(smooth, detail, core & (np.abs(smooth / tissue - 1) < _LIKE_TISSUE)),
            "shading_down": _shading(levels[body], rows),
            "shading_across": _shading(levels[body], columns),
        }
    if (air := ~ndimage.maximum_filter(body, 9)).sum() >= _FEWEST_PIXELS:
        grain = (levels - smooth)[air]
        structure = np.sqrt(max(smoother[air].var() - _GRAIN_LEFT * grain.var(), 0))
        measures["background_noise"] = np.log((np.abs(grain).mean() + 0.1) / tissue)
        measures["ghosting"] = np.log((structure + 0.3) / tissue)
    return {name: round(float(value), 3) for name, value in measures.items() if np.isfinite(value)}


def _body(levels: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels that have something bright on all four sides."""
    bright = ndimage.uniform_filter(levels, 5) > max(
        _BODY_LEVEL * np.percentile(levels, 99), _LEAST_BODY_LEVEL
    )
    after = [np.logical_or.accumulate(bright, axis) for axis in (0, 1)]
    before = [np.flip(np.logical_or.accumulate(np.flip(bright, axis), axis), axis) for axis in (0, 1)]
    return np.logical_and.reduce([*after, *before])


def _shading(levels: np.ndarray, places: np.ndarray) -> float:
    """Return how much brighter the body's first three tenths are than its last, along one direction."""
    first, last = np.quantile(places, [0.3, 0.7])
    return float(np.log((np.median(levels[places <= first]) + 1) / (np.median(levels[places >= last]) + 1)))


def _contrast(smooth: np.ndarray, detail: np.ndarray, tissue: np.ndarray) -> float:
    """Return how much brighter folded tissue is than even tissue nearby, as a correlation.

    In a brain, those are grey and white matter. So this is higher in FLAIR than in T1.
    """
    if tissue.sum() < _FEWEST_PIXELS:
        return np.nan
    without_fluid = ndimage.grey_closing(smooth, 7)
    weights = tissue.astype(np.float32)
    nearby = ndimage.gaussian_filter(without_fluid * weights, 12) / ndimage.gaussian_filter(weights, 12)
    folding = ndimage.gaussian_filter(detail, 3)[tissue]
    return np.corrcoef((without_fluid - nearby)[tissue], np.minimum(folding, np.percentile(folding, 80)))[
        0, 1
    ]
