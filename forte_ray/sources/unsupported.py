"""Formats that may hold images and are not read, each with what to do."""

from collections.abc import Iterable, Sequence

from forte_ray.notes import note
from forte_ray.storage.paths import File

_PICTURE = "convert it to PNG or JPEG"
_VOLUME = "convert it to NIfTI"
_RAW = "dng cr2 cr3 nef arw raf orf rw2 pef srw"
_FORMATS = {
    "an archive: unpack it": "7z rar bz2 xz zst tbz2 txz lz4 gz iso",
    "a record file: write its images to Parquet or tars": "tfrecord tfrecords rec mdb lmdb lance mds beton avro orc",
    "an array file: save its images as files, or its embeddings as Parquet": "npy npz pt pth pkl mat safetensors",
    "HDF5 that is not fastMRI's: save its images as files": "h5 hdf5",
    "an Arrow table with no column of images: save embeddings or paths as Parquet": "arrow arrows feather",
    "a spreadsheet: save it as CSV": "xlsx xls ods",
    "a video: save its frames as images": "mp4 mov avi mkv webm m4v mpg mpeg",
    "a document: save its pages as images": "pdf eps djvu",
    f"a drawing: {_PICTURE}": "svg ai emf wmf",
    f"a camera's raw file: {_PICTURE}": _RAW,
    f"an image in a rare format: {_PICTURE}": "jxl psd xcf exr ico tga dds pcx qoi jxr fits",
    "a microscope's file: save tiles or planes as TIFF": "czi nd2 lif ndpi mrxs vsi",
    f"a MetaImage volume: {_VOLUME}": "mha mhd",
    f"a MINC, AFNI, MRtrix or Philips volume: {_VOLUME}": "mnc brik head mif par",
}
_BY_SUFFIX = {suffix: about for about, suffixes in _FORMATS.items() for suffix in suffixes.split()}


def advice(file: File) -> str | None:
    """Return what a file is and what to do with it, such as "a video: save its frames as images"."""
    return _BY_SUFFIX.get(file.location.name.lower().rpartition(".")[2].partition("-")[0])


def poses_as_tiff(file: File) -> bool:
    """Return whether this is a camera's raw file, of which only the preview would be read."""
    return file.location.name.lower().rpartition(".")[2] in _RAW.split()


def advice_on(files: Iterable[File]) -> str:
    """Return a sentence for each unsupported format among the files, with a space before it."""
    examples = {advice(file): file.location for file in reversed(list(files))}
    return "".join(f" {location} is {about}." for about, location in reversed(examples.items()) if about)


def note_left_out(files: Sequence[File]) -> None:
    if files:
        note(
            "files_skipped",
            f"Left out {len(files):,} file(s) that hold no image or are hidden, such as {files[0].location}."
            + advice_on(files),
        )
