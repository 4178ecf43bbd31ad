"""Turn probed files into readers of volumes, each with its patient."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from forte_ray.columns import PATIENT
from forte_ray.images.formats import VOLUME_KINDS, VOLUME_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.file_contents import Probe
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.mri.bids import entity
from forte_ray.sources.mri.frames import DicomHeader
from forte_ray.sources.mri.layouts import naming
from forte_ray.sources.mri.nifti import NiftiFile
from forte_ray.sources.mri.other_formats import VolumeFile
from forte_ray.sources.mri.patients import patient_by_pattern, patients_by_layout
from forte_ray.sources.mri.pseudonyms import pseudonym
from forte_ray.sources.mri.series import DicomSeries
from forte_ray.sources.mri.volumes import Volumes
from forte_ray.sources.source import Source

_MOST_IN_A_LOCALISER = 20  # slices in each of its three planes
_FEWEST_LOOSE = 3  # slices that must line up


def assemble(
    entries: Mapping[int, InputFile], probes: Mapping[int, Probe], source: Source
) -> dict[int, Volumes]:
    """Return the scans by their place in the source. A series stands at its first file."""
    places = _without_localisers(entries, probes)
    broken = _broken_slices(entries, probes)
    headers = {place: header for place in places if (header := probes[place].get("header"))}
    patients = {place: _stated_patient(entries[place], probes[place], source) for place in places}
    if not source.raw_patients:
        entries = {place: _without_patient(entries[place]) for place in places}

    scans = [[place] for place in places if place not in headers]
    series: dict[tuple[str | None, str], list[int]] = {}
    for place, header in headers.items():
        unnamed = str(entries[place].file.location.parent)
        series.setdefault((patients[place] or unnamed, header["series"]), []).append(place)
    scans = sorted([*scans, *_rejoined(list(series.values()), entries, headers, patients)])
    nameless = [files[0] for files in scans if not patients[files[0]]]
    patients |= zip(nameless, _inferred_patients([entries[place] for place in nameless], source), strict=True)

    volumes: dict[int, Volumes] = {}
    names = Counter[str]()
    for files in scans:
        place = files[0]
        parts = [entries[file] for file in files]
        patient, kind = str(patients[place]), str(probes[place]["kind"])
        if place in headers:
            dicom = DicomSeries.assemble(parts, [headers[file] for file in files], patient)
            scan: Volumes = replace(dicom, broken=[part for file in files for part in broken.get(file, ())])
            _note_spare_slices(dicom)
        elif kind == "nifti":
            scan = NiftiFile(entries=parts, patient=patient)
        else:
            scan = VolumeFile(entries=parts, patient=patient, kind=kind)
        volumes[place] = replace(
            scan,
            about=probes[place].get("about", {}),
            most_slices=source.slices,
            repeat=names[parts[0].name],
            decoder=source.decoder,
        )
        names[parts[0].name] += 1
    return volumes


def _note_spare_slices(series: DicomSeries) -> None:
    if series.spare_slices:
        note(
            "repeated_slices",
            "Some series have slices that repeat the place of others. They are read as a further, partial scan.",
        )


def _without_localisers(entries: Mapping[int, InputFile], probes: Mapping[int, Probe]) -> list[int]:
    """Return the places of the scans' files. Localisers are left out, unless there is nothing else."""
    places = [place for place, probe in probes.items() if probe["kind"] in VOLUME_KINDS]
    headers = {place: header for place in places if (header := probes[place].get("header"))}
    planes: dict[object, Counter[int]] = {}
    series = {place: (header["patient"], header["series"]) for place, header in headers.items()}
    for place, header in headers.items():
        normals = (np.cross(steps[0], steps[1]) for layer in header["layers"] if (steps := layer["steps"]))
        planes.setdefault(series[place], Counter()).update(int(np.abs(normal).argmax()) for normal in normals)
    in_three_planes = {
        key
        for key, counts in planes.items()
        if len(counts) == 3 and max(counts.values()) <= _MOST_IN_A_LOCALISER
    }
    localisers = {
        place for place, header in headers.items() if header["localiser"] or series[place] in in_three_planes
    }
    if not localisers or len(localisers) == len(places):
        return places
    note(
        "files_skipped",
        f"Left out {len(localisers):,} file(s) of localisers, such as {entries[min(localisers)].file.location}. To "
        "read them, give them as a source of their own.",
    )
    return [place for place in places if place not in localisers]


def _broken_slices(
    entries: Mapping[int, InputFile], probes: Mapping[int, Probe]
) -> dict[int, list[tuple[InputFile, str]]]:
    """Return the files that have no header but are named like a DICOM file beside them, by the place of that file."""
    alike: dict[object, list[int]] = {}
    for place, probe in probes.items():
        if "header" in probe:
            alike.setdefault(naming(entries[place].file), []).append(place)
    broken: dict[int, list[tuple[InputFile, str]]] = {}
    for place, probe in probes.items():
        entry = entries[place]
        has_nothing = probe["kind"] is None or (probe["kind"] == "image" and entry.named_as(*VOLUME_SUFFIXES))
        if has_nothing and (others := alike.get(naming(entry.file))):
            cause = "the DICOM file is cut short or damaged" if entry.file.size else "the file is empty"
            nearest = min(others, key=lambda other: abs(other - place))
            broken.setdefault(nearest, []).append((entry, probe.get("error", cause)))
    return broken


def _stated_patient(entry: InputFile, probe: Probe, source: Source) -> str | None:
    """Return the patient that a list, an earlier run, the user's pattern, the header or a BIDS label gives."""
    if entry.listed and entry.listed.patient:
        return pseudonym(entry.listed.patient, source.secret)
    if entry.values.get(PATIENT):
        return str(entry.values[PATIENT])
    if source.patient_pattern:
        return patient_by_pattern(entry.file.location, source.patient_pattern)
    header = probe.get("header")
    if header and header["anonymous"] and header["patient"]:
        note(
            "patients_guessed",
            "Some DICOM headers name no patient, so each of those studies is taken for one patient. If a patient "
            "has several studies, give --patient-pattern.",
        )
    in_header = header["patient"] if header else probe.get("patient")
    return in_header or entity("sub", str(entry.file.location))


def _inferred_patients(entries: Sequence[InputFile], source: Source) -> list[str]:
    """Return the patients of scans that nothing names.

    The scans of one request to the server count as one patient, which can only make an audit more cautious.
    """
    if source.uploaded or not entries:
        return [entries[0].name for _ in entries]
    patients = patients_by_layout([entry.file.location for entry in entries])
    if len(patients) > 1:
        note(
            "patients_guessed",
            f"Nothing names the patients of {len(patients):,} scans, and their paths suggest one patient for each. If "
            "a patient has several, give --patient-pattern.",
        )
    return patients


def _without_patient(entry: InputFile) -> InputFile:
    """Drop a list's own id for the patient, which would take the pseudonym's place in the rows."""
    if not (entry.listed and entry.listed.patient):
        return entry
    values = {name: value for name, value in entry.listed.values.items() if name != PATIENT}
    return entry._replace(listed=entry.listed._replace(values=values))


def _rejoined(
    series: list[list[int]],
    entries: Mapping[int, InputFile],
    headers: Mapping[int, DicomHeader],
    patients: Mapping[int, str | None],
) -> Iterator[list[int]]:
    """Yield the series, with one for the slices in a folder that stack up evenly. Some anonymisers part those."""
    loose: dict[object, list[int]] = {}
    for files in series:
        header, layer = headers[files[0]], headers[files[0]]["layers"][0]
        if len(files) > 1 or len(header["layers"]) > 1 or layer["alone"] or not layer["steps"]:
            yield files
        else:
            who = None if header["anonymous"] else patients[files[0]]
            key = (
                entries[files[0]].file.location.parent,
                who,
                header["run"],
                layer["stack"],
                str(layer["steps"]),
            )
            loose.setdefault(key, []).append(files[0])
    for files in loose.values():
        gaps = np.diff(sorted(headers[file]["layers"][0]["position"] for file in files))
        if len(files) >= _FEWEST_LOOSE and gaps.min() > 0.9 * gaps.max():
            yield files
        else:
            yield from ([file] for file in files)
