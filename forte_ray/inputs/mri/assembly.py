"""From probed files to readers of volumes, each with its patient."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from forte_ray.columns import PATIENT
from forte_ray.images.formats import VOLUME_KINDS
from forte_ray.inputs.mri.frames import Header
from forte_ray.inputs.mri.nifti import NiftiFile
from forte_ray.inputs.mri.other_formats import VolumeFile
from forte_ray.inputs.mri.patients import Patient, patient_by_pattern, patients_by_path, pseudonym
from forte_ray.inputs.mri.series import DicomSeries
from forte_ray.inputs.mri.volumes import Volumes
from forte_ray.inputs.probing import Probe
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.inputs.source import Source

_FEWEST_LOOSE = 3  # slices that must line up


def assemble(
    entries: Mapping[int, InputFile], probes: Mapping[int, Probe], source: Source
) -> tuple[dict[int, Volumes], str]:
    """By place in the source, where a series stands at its first file; and how the patients were found."""
    places = [place for place, found in probes.items() if found["kind"] in VOLUME_KINDS]
    headers = {place: header for place in places if (header := probes[place].get("header"))}
    named = {place: _named(entries[place], probes[place], source) for place in places}
    patients = {place: patient for place, patient in named.items() if patient}
    nameless = [place for place in places if place not in patients]
    patients |= zip(
        nameless, patients_by_path([entries[place].file.location for place in nameless]), strict=True
    )

    volumes: dict[int, Volumes] = {}
    series: dict[tuple[str, str], list[int]] = {}
    for place in places:
        if place in headers:
            series.setdefault((patients[place].name, headers[place]["series"]), []).append(place)
            continue
        kind, own = str(probes[place]["kind"]), {"entries": [entries[place]], "patient": patients[place].name}
        volumes[place] = NiftiFile(**own) if kind == "nifti" else VolumeFile(**own, kind=kind)  # type: ignore[arg-type]
    for files in _rejoined(list(series.values()), entries, headers, patients):
        parts = [entries[place] for place in files], [headers[place] for place in files]
        volumes[files[0]] = DicomSeries.assemble(*parts, patients[files[0]].name)
    names = Counter[str]()
    for place, scan in sorted(volumes.items()):
        about, name = probes[place].get("about", {}), entries[place].name
        volumes[place] = replace(scan, about=about, most_slices=source.slices, repeat=names[name])
        names[name] += 1
    return volumes, _account([patients[place] for place in volumes])


def _named(entry: InputFile, probe: Probe, source: Source) -> Patient | None:
    if entry.listed and entry.listed.patient:
        return Patient(pseudonym(entry.listed.patient, source.secret), f"the list's {PATIENT} column")
    if source.patient_pattern:
        return patient_by_pattern(entry.file.location, source.patient_pattern)
    header = probe.get("header")
    if not (name := header["patient"] if header else probe.get("patient")):
        return None
    return Patient(
        name, "their studies, for want of a patient id" if header and header["anonymous"] else "their headers"
    )


def _rejoined(
    series: list[list[int]],
    entries: Mapping[int, InputFile],
    headers: Mapping[int, Header],
    patients: Mapping[int, Patient],
) -> Iterator[list[int]]:
    """Some anonymisers make each slice a series. Those in one folder that stack up evenly are one again."""
    loose: dict[object, list[int]] = {}
    for files in series:
        header, layer = headers[files[0]], headers[files[0]]["layers"][0]
        if len(files) > 1 or len(header["layers"]) > 1 or layer["alone"]:
            yield files
        else:
            who = None if header["anonymous"] else patients[files[0]].name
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


def _account(patients: list[Patient]) -> str:
    ways = " and ".join(how for how, _ in Counter(patient.how for patient in patients).most_common())
    return (
        f"Found {len({patient.name for patient in patients}):,} patient(s) in {len(patients):,} scan file(s) or "
        f"series, by {ways}. The error rate rests on that: if it is wrong, give --patient-pattern."
    )
