"""What the layouts of published data sets say: BIDS, nnU-Net, and names that end in a contrast."""

import csv
import functools
import io
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from forte_ray.columns import CONTRAST, SESSION, SLICE_COLUMNS, SUBJECT
from forte_ray.errors import Unreadable
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats.sidecars import MAX_SIDECAR_BYTES
from forte_ray.sources.mri.frames import SCANNER_COLUMNS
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

# Of a path less its suffix. The case has a number of its own, or else these digits are that number.
_NNUNET_CHANNEL = re.compile(r"/images(?:Tr|Ts|Val)/[^/]*\d[^/]*_(\d{4})$")
_SUFFIX = re.compile(r"\.(nii|mgz|mgh|nrrd|hdr|h5|dcm)(\.gz)?$", re.IGNORECASE)
_BIDS_NAME = re.compile(r"(?:^|/)sub-[a-zA-Z0-9]+_(?:[^/]*_)?([a-zA-Z0-9]+)$")
_NOT_A_SCAN = re.compile(
    r"(^|/)(derivatives|sourcedata|fmap|labels(Tr|Ts|Val)?|masks?|segmentations?)/"
    r"|(^|[/_.-])((brain)?mask|d?seg|aseg|probseg|segm|segmentation|labels?|phasediff|fieldmap)$|_part-phase_[^/]*$",
    re.IGNORECASE,
)


def bare(path: str) -> str:
    """Return a scan's path without its suffix."""
    return _SUFFIX.sub("", path)


def is_no_scan(relative: str) -> bool:
    """Return whether a path below the source is that of a derivative, a mask, a label map or a field map."""
    return bool(_SUFFIX.search(relative) and _NOT_A_SCAN.search(bare(relative)))


def entity(key: str, path: str) -> str | None:
    """Return the last BIDS label with this key in a path, such as ``sub-01``."""
    return next(reversed(re.findall(rf"(?<![a-z0-9]){key}-[a-z0-9]+", path, re.IGNORECASE)), None)


def contrast_in(path: str) -> str | None:
    path = bare(path)
    if channel := _NNUNET_CHANNEL.search(path):
        return f"channel {channel[1]}"
    if bids := _BIDS_NAME.search(path):
        return CONTRASTS.get(bids[1].lower(), bids[1])
    folder, _, name = path.lower().rpartition("/")
    words = [folder.rpartition("/")[2], *re.split(r"[_. -]", name)]
    return next((CONTRASTS[word] for word in reversed(words) if word in CONTRASTS), None)


def _shared_files(scan: Location) -> tuple[Location, Location] | None:
    """Return where a BIDS set would have its table of participants, and the JSON that this scan inherits."""
    folder = f"/{entity('sub', scan.address)}/"
    if folder not in scan.address or not _SUFFIX.search(scan.address):
        return None
    root = scan.at(scan.address.rpartition(folder)[0])
    return root / "participants.tsv", root / f"{bare(scan.name).rpartition('_')[2]}.json"


def descriptions_of(scans: Iterable[File]) -> list[File]:
    """Return the files at the top of a BIDS set that ``described`` may read for these scans."""
    places = dict.fromkeys(place for scan in scans for place in _shared_files(scan.location) or ())
    return [file for file in look_up(list(places)) if file.etag]


def described(file: File, name: str, wanted: Collection[str]) -> dict[str, str | None]:
    """Return the columns that a scan's path gives, and those of ``wanted`` that its side files do."""
    path = file.location.address
    about = {
        SUBJECT: entity("sub", path),
        SESSION: entity("ses", path),
        CONTRAST: contrast_in(name) or contrast_in(path),
    }
    if not (asked := set(wanted) - set(SLICE_COLUMNS)):
        return about
    values: dict[str, object] = {}
    sides = [file.location.at(f"{bare(path)}.json")]
    if shared := _shared_files(file.location):
        participants, inherited = shared
        sides.insert(0, inherited)
        if rows := _participants(look_up([participants])[0]):
            values |= rows.get(about[SUBJECT] or "", dict.fromkeys(next(iter(rows.values()))))
    for side in sides if asked & set(SCANNER_COLUMNS) else ():
        values |= _scanner(side)
    return about | {
        key: None if values[key] in (None, "n/a") else str(values[key]) for key in asked & values.keys()
    }


@functools.lru_cache(16)
def _participants(file: File) -> dict[str, dict[str, str]]:
    with suppress(Unreadable, csv.Error, KeyError):
        text = read_file(file, limit=MAX_SIDECAR_BYTES).decode("utf-8-sig", "replace")
        rows = csv.DictReader(io.StringIO(text, newline=""), delimiter="\t")
        return {f"sub-{row['participant_id'].strip().removeprefix('sub-')}": row for row in rows}
    return {}


def _scanner(side: Location) -> dict[str, object]:
    """Return only the fields that a DICOM header may give too. A converter's JSON can name the patient."""
    with suppress(Unreadable, ValueError, TypeError, RecursionError):
        content = json.loads(read_file(look_up([side])[0], limit=MAX_SIDECAR_BYTES))
        return {name: content[name] for name in SCANNER_COLUMNS if name in content}
    return {}
