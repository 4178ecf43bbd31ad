"""Pictures and volumes that say something about other images, such as masks and depth maps.

They are not judged, and travel with their image.
"""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.errors import Unreadable, first_line
from forte_ray.images.decoding import open_header
from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.images.isolation import isolated
from forte_ray.sources.access import read_file
from forte_ray.sources.files import Files, joined_addresses
from forte_ray.storage.paths import File

_SPLIT = r"(?:[-_]?(?:tr|ts|va|val|train|test|\d+))?"
_OF_SPLIT = r"(?:(?:train|val|valid|test)(?:ing)?[-_])?"
IMAGE_FOLDER = rf"{_OF_SPLIT}(?:jpegimages|images?|imgs?|rgb|colou?r|frames|inputs?){_SPLIT}"
_KINDS = (
    r"labels?|masks?|annotations?|segmentations?|ground_?truths?|gt|depths?|depth_?maps?|disparity|trimaps?|normals"
    r"|semantics?|instances?|flow"
)
# A class may be called `masks` too, so such a folder holds labels only beside one of images.
LABEL_FOLDER = rf"{_OF_SPLIT}(?:{_KINDS}){_SPLIT}"
# Any other name with such a word needs proof from the files.
_HINTS = rf"{_KINDS}|(?:train|val|test)?annot?|segs?|manual|alphas?|mattes?|disp|gtfine"
_LABEL_NAME = rf"(?:[^/]*[-_ .])?(?:{_HINTS})(?:[-_ .\d][^/]*)?"
# As nnU-Net, Pascal VOC, COCO and Cityscapes name them.
_ALWAYS_LABELS = (
    r"(^|/)(labels(tr|ts|va|val)|segmentation(class|object)(aug)?|panoptic_\w+|stuff_\w+_pixelmaps"
    r"|gt(fine|coarse))/"
)

_LABEL_WORD = r"(?:[a-z]*mask|d?seg|probseg|segm|segmentation|labels?|gt|gt(?:fine|coarse)_\w+)(?:_\d+)?"
# The ends of names, before their suffixes. The rest is the same for a label map and for its image.
LABEL_ENDING = rf"[_.-](?:{_LABEL_WORD}|depth|disparity|trimap|matte|anno|manual\d?|parts_\d)"
IMAGE_ENDING = r"[_.-](?:leftImg8bit|rgb|colou?r|img|image|sat|training)"
_SUFFIX = r"\.[^./]*$"
_OF_DEPTH = re.compile(r"(depth|disp)[^/]*/([^/]*/)?[^/]*$", re.IGNORECASE)
_LOOKED_AT = 5  # files, in each folder whose name is no proof
_FLAT = 0.25  # bytes for each pixel. A lossless photograph takes several times that.
_LOSSLESS = r"\.(?:png|tiff?|bmp|gif|pgm)$"
_ARCHIVE = r"\.(?:zip|tar|tgz|tar\.gz)$"
_SCAN = r"\.(?:nii|mgz|mgh|nrrd|hdr|img|h5|dcm)(?:\.gz)?$"
_DERIVED_FOLDER = r"(^|/)(derivatives|sourcedata|fmap|labels?|masks?|segmentations?)/"
_FREESURFER = r"(?:^|[/_.+-])(?:aseg|aparc|wmparc|ribbon)(?:[_.+-][^/]*)?"
_DERIVED_NAME = rf"(?:(?:^|[/_.-]){_LABEL_WORD}|{_FREESURFER}|_phasediff|_fieldmap|_part-phase_[^/]*)"


def looks_like_a_map(file: File) -> bool:
    """Return whether a lossless picture is as flat as a mask, or is called a depth map and has one channel."""
    with suppress(Unreadable):
        channels, bytes_per_pixel = isolated(_measured, read_file(file))
        return bytes_per_pixel < _FLAT or (channels == 1 and bool(_OF_DEPTH.search(file.location.address)))
    return False


def _measured(data: bytes) -> tuple[int, float]:
    try:
        image = open_header(data)
        return len(image.getbands()), len(data) / (image.width * image.height)
    except Exception as error:  # Pillow raises many kinds
        raise Unreadable(first_line(error)) from None


def label_maps(files: Files, given: str = "", is_map: Callable[[File], bool] | None = None) -> np.ndarray:
    """Return a mask of the label maps, and of what is derived from scans.

    The user has named the folder ``given``, so the names up to there say nothing. ``is_map`` looks into a file.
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
    is_of_a_class = matching(f"(^|[/_-])(with|without|no)[-_][^/]*{_ARCHIVE}")  # as in with_mask.zip
    packed = matching(rf"(^|[/_. -])({_KINDS}|gtfine)([-_. \d][^/]*)?{_ARCHIVE}") & ~is_of_a_class
    if packed.any():
        of_images = f"(^|[/_-])({IMAGE_FOLDER}|train|val|test|leftImg8bit)\\d*([-_][^/]*)?({_ARCHIVE}|/)"
        mask |= packed & (files.matching(of_images, ignore_case=True) & ~packed).any()
    if (named := files.matching(LABEL_ENDING + _LOSSLESS, ignore_case=True)).any():
        images = files.where(is_picture & ~named)
        stems = joined_addresses(images.addresses(end) for end in (_SUFFIX, f"(?i){IMAGE_ENDING}{_SUFFIX}"))
        mask[named] |= files.where(named).within(stems, f"(?i){LABEL_ENDING}{_LOSSLESS}")
    if (hinted := is_picture & ~mask & matching(f"(^|/){_LABEL_NAME}/")).any():
        mask[hinted] = _proved(files.where(hinted), files.where(is_picture & ~mask & ~hinted), is_map)
    return mask


def _proved(hinted: Files, images: Files, is_map: Callable[[File], bool] | None) -> np.ndarray:
    """Return a mask of the files in those folders where most are named after images, and say or show what they are."""

    def stems(files: Files, ending: str) -> pa.ChunkedArray:
        return pc.replace_substring_regex(files.table["name"], f"(?is)^.*/|(?:{ending})?{_SUFFIX}", "")

    known = joined_addresses([stems(images, ""), stems(images, IMAGE_ENDING)])
    has_image = np.any(
        [pc.is_in(stems(hinted, end), known) for end in ("", LABEL_ENDING, "[_.-][^_./-]+")], axis=0
    )
    says_so = hinted.matching(LABEL_ENDING + _SUFFIX, ignore_case=True)
    is_lossless = hinted.matching(_LOSSLESS, ignore_case=True)
    tops = pc.extract_regex(hinted.table["name"], f"(?is)^(?P<top>(?:.*?/)??{_LABEL_NAME})/")
    folders = pc.struct_field(tops, "top").combine_chunks().dictionary_encode().indices.to_numpy()
    order = np.argsort(folders, kind="stable")

    def is_proved(places: np.ndarray) -> bool:
        if has_image[places].mean() <= 0.5:
            return False
        sample = (next(iter(hinted[place : place + 1])) for place in places[:: len(places) // _LOOKED_AT + 1])
        return says_so[places].mean() > 0.5 or bool(
            is_map and is_lossless[places].all() and all(map(is_map, sample))
        )

    by_folder = np.split(order, np.flatnonzero(np.diff(folders[order])) + 1)
    return np.array([is_proved(places) for places in by_folder])[folders]


def in_label_folder(path: str) -> bool:
    return bool(re.search(f"{_ALWAYS_LABELS}|(^|/){_LABEL_NAME}/", path, re.IGNORECASE))


def names_label_maps(column: str) -> bool:
    """Return whether a table's column is called like one of masks, and not like one of images."""
    return bool(re.fullmatch(_LABEL_NAME, column, re.IGNORECASE))


def _parents(names: pa.ChunkedArray, folder: str) -> pa.ChunkedArray:
    """Return for each name the path up to its last folder of some kind, or null."""
    return pc.struct_field(pc.extract_regex(names, f"(?is)^(?P<parent>(?:.*/)?){folder}/"), "parent")
