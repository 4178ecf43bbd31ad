"""Generated sources, for which it is known what each file belongs to."""

import io
import json
import tarfile
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.exports import export_here, judged, tree, write_tree
from helpers.samples import encoded, picture
from helpers.sources import tar_of, zip_of

pytestmark = pytest.mark.may_warn("files_skipped")

IMAGE = encoded(picture(0))
STEMS = ("im{}x", "im.{}x", "a b,{}x", "é{}x", "{}x" + "n" * 225)


def generated(seed):
    """Return an image's mark for each image, and a function from the marks that are dropped to the files."""
    random = np.random.default_rng(seed)
    stem = str(random.choice(STEMS))
    ending, encoding = (
        random.choice(["\n", "\r\n"]),
        random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    )
    layout = random.choice(["beside", "yolo", "roboflow", "voc", "masks"])
    folder, side = {
        "beside": ("{split}/", "{split}/{stem}." + random.choice(["json", "png.json", "xml", "caption"])),
        "yolo": ("images/{split}/", "labels/{split}/{stem}.txt"),
        "roboflow": ("{split}/images/", "{split}/labels/{stem}.txt"),
        "voc": ("JPEGImages/", "Annotations/{stem}.xml"),
        "masks": ("images/{split}/", "masks/{split}/{stem}_mask.png"),
    }[layout]
    splits = {number: "train" if number < 2 else random.choice(["train", "val"]) for number in range(10, 19)}
    splits |= {10: "train", 11: "val"}
    with_suffix = random.random() < 0.5

    def files(dropped):
        result = {"LICENSE": b"terms", "data.yaml": b"nc: 1\n", "docs/classes.txt": b"cat\ndog\n"}
        table = ["Labels of March", "id,label"] if with_suffix else ["id,label"]
        lines = []
        for number, split in splits.items():
            if number in dropped:
                continue
            name = stem.format(number)
            path = folder.format(split=split) + name + ".png"
            result[path] = IMAGE + bytes([number])
            result[side.format(split=split, stem=name)] = IMAGE if layout == "masks" else b"%d" % number
            table.append(f'"{name}{".png" if with_suffix else ""}", 0{number} ')
            lines.append(f'{{"file_name":  {json.dumps(path)}, "day": "2020-01-02", "n": {2**70 + number}}}')
        result["labels.csv"] = (ending.join(table) + ending).encode(encoding)
        result["metadata.jsonl"] = (ending.join(lines) + ending).encode()
        return result

    return {number: stem.format(number) for number in range(12, 19) if random.random() < 0.4}, files


def unpacked(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [(name, archive.read(name)) for name in archive.namelist()]
    with tarfile.open(path) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive]


@pytest.mark.parametrize("seed", range(40))
def test_a_folder_comes_out_as_it_was_less_the_dropped_images(tmp_path, seed):
    drops, files = generated(seed)
    source = write_tree(tmp_path / "source", files(()))
    for name, dropped in (("all", {}), ("some", drops)):
        rows = judged(source, tmp_path / f"run-{name}", [f"/{stem}." for stem in dropped.values()])
        summary = export_here(tmp_path / f"run-{name}", tmp_path / name)
        assert tree(tmp_path / name) == files(dropped)
        assert (summary.rows, rows.count) == (9 - len(dropped), 9)
        assert sum(rows.file_counts.values()) == sum(summary.files.values()) == len(files(()))
        assert summary.files["dropped"] == len(files(())) - len(files(dropped))
    assert tree(source) == files(())


@pytest.mark.parametrize("seed", range(40, 70))
def test_an_archive_comes_out_as_the_folder_would(tmp_path, seed):
    drops, files = generated(seed)
    name, pack = [("a.zip", zip_of), ("a.tar", tar_of), ("a.tgz", lambda members: tar_of(members, "w:gz"))][
        seed % 3
    ]
    source = write_tree(tmp_path / "source", {name: pack(files(()))})
    for kind, dropped in (("all", {}), ("some", drops)):
        judged(source, tmp_path / f"run-{kind}", [f"/{stem}." for stem in dropped.values()])
        export_here(tmp_path / f"run-{kind}", tmp_path / kind)
        assert unpacked(tmp_path / kind / name) == list(files(dropped).items())
    assert tree(tmp_path / "all") == tree(source)


def write_stream(frame, path):
    frame.write_ipc_stream(path)


def write_with_views(frame, path):
    frame.write_ipc(buffer := io.BytesIO())
    pq.write_table(pa.ipc.open_file(buffer).read_all().drop_columns("kind"), path)


TABLES = {
    "polars.parquet": (pl.DataFrame.write_parquet, pq.read_table),
    "views.parquet": (write_with_views, pq.read_table),
    "file.arrow": (pl.DataFrame.write_ipc, lambda path: pa.ipc.open_file(path).read_all()),
    "file.feather": (pl.DataFrame.write_ipc, lambda path: pa.ipc.open_file(path).read_all()),
    "stream.arrow": (write_stream, lambda path: pa.ipc.open_stream(path).read_all()),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("seed", range(3))
def test_a_table_keeps_its_format_its_schema_and_its_values(tmp_path, name, seed):
    random = np.random.default_rng(seed)
    images = [IMAGE + b"image %d." % number for number in range(8)]
    frame = pl.DataFrame(
        {
            "id": [f"<{number}>" for number in range(8)],
            "image": [images, [{"bytes": image, "path": "a.png"} for image in images], [[i] for i in images]][
                seed
            ],
            "tags": [["a" * 20, str(number)] for number in range(8)],
            "kind": pl.Series(list("abababab"), dtype=pl.Categorical),
            "when": pl.Series(random.integers(2**60, size=8)).cast(pl.Datetime("ns", "Asia/Tokyo")),
            "large": pl.Series([2**63 + number for number in range(7)] + [None], dtype=pl.UInt64),
        }
    )
    write, read = TABLES[name]
    write(frame, tmp_path / name)
    dropped = random.permutation(8)[: 2 * seed].tolist() if seed != 2 else [0, 7]
    judged(tmp_path / name, tmp_path / "run", [f"<{number}>" for number in dropped])
    assert export_here(tmp_path / "run", tmp_path / "out").rows == 8 - len(dropped)
    source, result = read(tmp_path / name), read(tmp_path / "out" / name)
    assert result.schema.equals(source.schema, check_metadata=True)
    expected = pl.from_arrow(source).filter([number not in dropped for number in range(8)])
    assert pl.from_arrow(result).equals(expected)
    assert not any(b"image %d." % number in (tmp_path / "out" / name).read_bytes() for number in dropped)
