"""What the layouts of published data sets say: BIDS, nnU-Net, and names that end in a contrast."""

import csv
import functools
import io
import json
import re
from collections.abc import Collection
from contextlib import suppress

from forte_ray.columns import CONTRAST, SESSION, SLICE_COLUMNS, SUBJECT
from forte_ray.errors import Unreadable
from forte_ray.inputs.access import look_up, read_file
from forte_ray.inputs.mri.frames import SCANNER_COLUMNS
from forte_ray.inputs.readers.sidecars import MAX_SIDECAR_BYTES
from forte_ray.storage.paths import File, Location

CONTRASTS = {
    **dict.fromkeys(("t1", "t1w", "t1n", "mprage"), "T1w"),
    **dict.fromkeys(("t1c", "t1ce", "t1gd"), "T1c"),
    **dict.fromkeys(("t2", "t2w"), "T2w"),
    **dict.fromkeys(("flair", "t2f"), "FLAIR"),
    **dict.fromkeys(("pd", "pdw"), "PDw"),
    **{name: name for name in ("dwi", "bold")},
    **{name.lower(): name for name in ("ADC", "SWI", "MRA")},
}
NNUNET = re.compile(r"/images(?:Tr|Ts|Val)/([^/]+?)(?:_(\d{4}))?$")  # of a path less its suffix

_SUFFIX = re.compile(r"\.(nii|mgz|mgh|nrrd|hdr|h5|dcm)(\.gz)?$", re.IGNORECASE)
_BIDS_NAME = re.compile(r"(?:^|/)sub-[a-zA-Z0-9]+_(?:[^/]*_)?([a-zA-Z0-9]+)$")
_NOT_A_SCAN = re.compile(
    r"(^|/)(derivatives|sourcedata|fmap|labels(Tr|Ts|Val)?|masks?|segmentations?)/"
    r"|(^|[/_.-])((brain)?mask|d?seg|aseg|probseg|segm|segmentation|labels?|phasediff|fieldmap)$|_part-phase_[^/]*$",
    re.IGNORECASE,
)


def bare(path: str) -> str:
    return _SUFFIX.sub("", path)


def is_no_scan(relative: str) -> bool:
    """A derivative, a mask, a label map or a field map, by its path below the source."""
    return bool(_SUFFIX.search(relative) and _NOT_A_SCAN.search(bare(relative)))


def entity(key: str, path: str) -> str | None:
    """The last such label in a path, as ``sub-01``."""
    return next(reversed(re.findall(rf"(?<![a-z0-9]){key}-[a-z0-9]+", path, re.IGNORECASE)), None)


def contrast_in(path: str) -> str | None:
    path = bare(path)
    if (case := NNUNET.search(path)) and case[2]:
        return f"channel {case[2]}"
    if bids := _BIDS_NAME.search(path):
        return CONTRASTS.get(bids[1].lower(), bids[1])
    folder, _, name = path.lower().rpartition("/")
    words = [folder.rpartition("/")[2], *re.split(r"[_. -]", name)]
    return next((CONTRASTS[word] for word in reversed(words) if word in CONTRASTS), None)


def described(file: File, name: str, wanted: Collection[str]) -> dict[str, str | None]:
    """The columns that a scan's path gives, and those of ``wanted`` that its side files do."""
    path = file.location.address
    about = {
        SUBJECT: entity("sub", path),
        SESSION: entity("ses", path),
        CONTRAST: contrast_in(name) or contrast_in(path),
    }
    if not (asked := set(wanted) - set(SLICE_COLUMNS)):
        return about
    subject, found = about[SUBJECT], dict[str, object]()
    root = file.location.at(path.rpartition(f"/{subject}/")[0]) if f"/{subject}/" in path else None
    if root and (row := _participants(look_up([root / "participants.tsv"])[0])):
        found |= row.get(subject or "", dict.fromkeys(next(iter(row.values()))))
    inherited = [root / f"{bare(path).rpartition('_')[2]}.json"] if root else []
    for side in [*inherited, file.location.at(f"{bare(path)}.json")] if asked & set(SCANNER_COLUMNS) else ():
        found |= _scanner(side)
    return about | {
        key: None if found[key] in (None, "n/a") else str(found[key]) for key in asked & found.keys()
    }


@functools.lru_cache(16)
def _participants(file: File) -> dict[str, dict[str, str]]:
    with suppress(Unreadable, csv.Error, KeyError):
        text = read_file(file, limit=MAX_SIDECAR_BYTES).decode("utf-8-sig", "replace")
        rows = csv.DictReader(io.StringIO(text, newline=""), delimiter="\t")
        return {f"sub-{row['participant_id'].strip().removeprefix('sub-')}": row for row in rows}
    return {}


def _scanner(side: Location) -> dict[str, object]:
    """Only the fields that a DICOM header may give too: a converter's JSON can name the patient."""
    with suppress(Unreadable, ValueError, TypeError, RecursionError):
        content = json.loads(read_file(look_up([side])[0], limit=MAX_SIDECAR_BYTES))
        return {name: content[name] for name in SCANNER_COLUMNS if name in content}
    return {}
