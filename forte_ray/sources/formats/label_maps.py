"""Pictures and volumes that label other images, such as masks. They are not judged, and travel with their image."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.sources.files import Files

_SPLIT = r"(?:[-_]?(?:tr|ts|va|val|train|test|\d+))?"
IMAGE_FOLDER = rf"(?:jpegimages|images?|imgs?){_SPLIT}"
# A class may be called `masks` too, so such a folder holds labels only beside one of images.
LABEL_FOLDER = rf"(?:labels?|masks?|annotations?|segmentations?|ground_?truth|gt){_SPLIT}"
# As nnU-Net, Pascal VOC, COCO and Cityscapes name them.
_ALWAYS_LABELS = (
    r"(^|/)(labels(tr|ts|va|val)|segmentation(class|object)(aug)?|panoptic_\w+|stuff_\w+_pixelmaps"
    r"|gt(fine|coarse))/"
)

_LABEL_WORD = r"(?:[a-z]*mask|d?seg|probseg|segm|segmentation|labels?|gt|gt(?:fine|coarse)_\w+)(?:_\d+)?"
# The end of a name, before its suffix. The rest is the name of the image that it labels.
LABEL_ENDING = f"[_.-]{_LABEL_WORD}"
_LOSSLESS = r"\.(?:png|tiff?|bmp|gif|pgm)$"
_ARCHIVE = r"\.(?:zip|tar|tgz|tar\.gz)$"
_SCAN = r"\.(?:nii|mgz|mgh|nrrd|hdr|img|h5|dcm)(?:\.gz)?$"
_DERIVED_FOLDER = r"(^|/)(derivatives|sourcedata|fmap|labels?|masks?|segmentations?)/"
_FREESURFER = r"(?:^|[/_.+-])(?:aseg|aparc|wmparc|ribbon)(?:[_.+-][^/]*)?"
_DERIVED_NAME = rf"(?:(?:^|[/_.-]){_LABEL_WORD}|{_FREESURFER}|_phasediff|_fieldmap|_part-phase_[^/]*)"


def label_maps(files: Files, given: str = "") -> np.ndarray:
    """Return a mask of the label maps, and of what is derived from scans.

    The user has named the folder ``given``, so the names up to there say nothing.
    """
    skip = len(given[len(files.root.address) :].encode(errors="surrogatepass"))
    names = files.table["name"]

    def matching(pattern: str) -> np.ndarray:
        return files.matching(f"(?s)^.{{{min(skip, 1000)}}}.*?(?:{pattern})", ignore_case=True)

    is_scan = files.matching(_SCAN, ignore_case=True)
    is_picture = files.ending_in(IMAGE_SUFFIXES)
    mask = (is_scan | is_picture) & matching(_ALWAYS_LABELS)
    if is_scan.any():
        mask |= is_scan & (matching(_DERIVED_FOLDER) | matching(_DERIVED_NAME + _SCAN))
    if (in_folder := is_picture & matching(f"(^|/){LABEL_FOLDER}/")).any():
        with_images = _parents(names.filter(is_picture), IMAGE_FOLDER).drop_null().unique()
        mask[in_folder] |= pc.is_in(_parents(names.filter(in_folder), LABEL_FOLDER), with_images).to_numpy()
    if (packed := matching(f"(^|[/_-]){LABEL_FOLDER}{_ARCHIVE}")).any():
        with_images = files.matching(
            f"(^|[/_-])({IMAGE_FOLDER}|train|val|test)\\d*({_ARCHIVE}|/)", ignore_case=True
        )
        mask |= packed & with_images.any()
    if (named := files.matching(LABEL_ENDING + _LOSSLESS, ignore_case=True)).any():
        stems = files.where(is_picture & ~named).addresses(r"\.[^./]*$")
        mask[named] |= files.where(named).within(stems, f"(?i){LABEL_ENDING}{_LOSSLESS}")
    return mask


def in_label_folder(path: str) -> bool:
    return bool(re.search(f"{_ALWAYS_LABELS}|(^|/){LABEL_FOLDER}/", path, re.IGNORECASE))


def _parents(names: pa.ChunkedArray, folder: str) -> pa.ChunkedArray:
    """Return for each name the path up to its last folder of some kind, or null."""
    return pc.struct_field(pc.extract_regex(names, f"(?is)^(?P<parent>(?:.*/)?){folder}/"), "parent")
