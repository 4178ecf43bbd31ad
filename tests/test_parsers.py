"""Whatever our own parsers are given, the result is rows or an ``InputError``."""

import asyncio
import copy
import csv
import functools
import io
import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pytest
import requests
from helpers.in_process import ABOUT, audit
from helpers.samples import embeddings
from helpers.sources import put, put_table, read, tar_of, zip_of
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from starlette.requests import Request

import forte_ray
from forte_ray import InputError, Model
from forte_ray.columns import IMAGE
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.report.rendering import render_history
from forte_ray.serving.bodies import read_uploads
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name")
settings = functools.partial(hypothesis_settings, suppress_health_check=[HealthCheck.function_scoped_fixture])
STORED = Path(__file__).parent / "stored"
CHANGES = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=5)
VALUES = st.sampled_from([None, True, -1, 0.5, 1e300, "", "x", [], [None], {}, {"a": 1}, ...])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    put(folder := tmp_path_factory.mktemp("parsers"), *(f"set/{number}.jpg" for number in range(12)))
    return folder


class Outcomes:
    """Counts the inputs that were accepted and refused, so that a parser that refuses everything fails its test."""

    accepted = refused = 0

    @contextmanager
    def either(self):
        try:
            yield
        except InputError:
            self.refused += 1
        else:
            self.accepted += 1


@pytest.fixture
def outcomes():
    yield (counts := Outcomes())
    assert counts.accepted >= 5 and counts.refused


def damaged(data, changes):
    data = bytearray(data)
    for place, value in changes:
        data[place % len(data)] = value
    return bytes(data)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"{},-0a1*?[]!/\\ \0é", "..", "**", "1.jpg", ".jpg", "x" * 300, "\udc80"]),
        max_size=9,
    )
)
def test_any_source(outcomes, folder, pieces):
    source = f"{folder}/set/x/../{''.join(pieces)}"
    if "/.." not in f"/{''.join(pieces)}":  # it stays within the folder
        with outcomes.either():
            assert all(name.startswith(f"{folder}/set/") for name in read(source)["id"].to_pylist())


@given(st.integers(0, 11), st.integers(0, 11), st.integers(1, 4))
def test_braces_name_what_a_range_does(folder, first, last, step):
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    found = read(f"{folder}/set/{{{first}..{last}..{step}}}.jpg")["id"].to_pylist()
    assert sorted(found) == sorted(f"{folder}/set/{number}.jpg" for number in numbers)


@given(
    st.lists(st.text(',;"\t\n|é=aб 7', max_size=6).map(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_list_gives_back_what_csv_wrote(folder, sites, separator, encoding):
    rows = [("path", "site"), *((f"set/{number}.jpg", site) for number, site in enumerate(sites))]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    (folder / "list.csv").write_bytes(text.getvalue().encode(encoding))
    assert read(folder / "list.csv", passthrough=["site"])["site"].fill_null("").to_pylist() == sites


@settings(max_examples=200)
@given(st.sampled_from(["csv", "jsonl"]), CHANGES)
def test_any_damage_to_a_list(outcomes, folder, kind, changes):
    texts = {
        "csv": b'path,site\nset/0.jpg,"a"\nset/1.jpg,b\n',
        "jsonl": b'{"path": "set/0.jpg", "site": [1]}\n' * 2,
    }
    changes = [(place, value) for place, value in changes if value not in b"/\\~"]  # paths stay relative
    (folder / f"list.{kind}").write_bytes(damaged(texts[kind], changes))
    with outcomes.either():
        assert len(read(folder / f"list.{kind}", passthrough=["site"]))


@given(
    st.permutations(
        [(key, suffix) for key in ("a", "b/a", "b.c/d", "e") for suffix in ("jpg", "cls", "npy")]
    ),
    st.integers(1, 12),
)
def test_samples_are_those_of_a_search_by_name(folder, names, count):
    members = {f"{key}.{suffix}": key.encode() for key, suffix in names[:count]}
    (folder / "a.tar").write_bytes(tar_of(members | {"z.jpg": b"z", "z.cls": b"z"}))
    rows = read(folder / "a.tar", passthrough=["cls"]).to_pylist()[:-1]
    images = [key for key, suffix in names[:count] if suffix == "jpg"]
    assert [(row[IMAGE].decode(), row["cls"]) for row in rows if not row["error"]] == [
        (key, key if f"{key}.cls" in members else None) for key in images
    ]
    assert len(rows) == len({key for key, suffix in names[:count] if suffix != "npy"})


def arrow_of(members):
    with pa.ipc.new_stream(
        sink := pa.BufferOutputStream(), (table := pa.table({"image": members.values()})).schema
    ) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@settings(max_examples=300)
@given(
    st.sampled_from(
        [("tar", tar_of), ("zip", zip_of), ("arrow", arrow_of), ("tgz", lambda own: tar_of(own, "w:gz"))]
    ),
    CHANGES,
)
def test_any_damage_to_an_archive(outcomes, folder, kind, changes):
    data = kind[1]({"0.jpg": b"x" * 40, "0.json": b"{}", "é" * 60 + ".jpg": b"y"})
    (file := folder / f"damaged.{kind[0]}").write_bytes(damaged(data[:4096], changes) + data[4096:])
    with outcomes.either():
        rows = [row for table in plan_reads(open_source(file)).take() for row in table.to_pylist()]
        assert all(row["id"] for row in rows)
        if errors := [row["error"] for row in rows if row["error"]]:
            raise InputError(errors[0])  # an archive's damage is refused row by row


def uploads_in(body, kind, step):
    pieces = [body[start : start + step] for start in range(0, len(body), step)]

    async def receive():
        return {"type": "http.request", "body": pieces.pop(0) if pieces else b"", "more_body": bool(pieces)}

    request = Request({"type": "http", "headers": [(b"content-type", kind.encode())]}, receive)
    return asyncio.run(read_uploads(request, None, 9))


@settings(max_examples=150)
@given(
    st.lists(st.binary(max_size=30), min_size=1, max_size=3), st.integers(1, 99), st.integers(3, 999), CHANGES
)
def test_multipart_bodies(outcomes, contents, step, lost, changes):
    body, kind = requests.models.encode_multipart_formdata(
        [("files", ("é", data)) for data in contents], "edge"
    )
    assert uploads_in(body, kind, step) == [("é", data) for data in contents]
    with pytest.raises(InputError):
        uploads_in(body[:-lost], kind, step)
    with outcomes.either():
        assert len(uploads_in(damaged(body, changes), kind, step)) <= len(contents)


def places_in(content, before=()):
    yield before
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content))[:2]:
            yield from places_in(content[key], (*before, key))


def spoilt(text, draw):
    """One value is replaced, or taken out."""
    whole = [json.loads(text)]
    *path, last = draw(st.sampled_from([(0, *place) for place in places_in(whole[0])]))
    holder = whole
    for key in path:
        holder = holder[key]
    holder[last] = copy.deepcopy(draw(VALUES))
    if holder[last] is ...:
        del holder[last]
    return json.dumps(whole[0]).encode() if whole else b""


@pytest.fixture(scope="module")
def findings():
    return audit(Model.fit(embeddings(90)), embeddings(30, 1)).findings


@pytest.mark.may_warn("already_in_history")
@settings(max_examples=400)
@given(st.sampled_from(["history.json", "audits/000001.json"]), st.data())
def test_any_value_in_a_history(outcomes, findings, name, data):
    with tempfile.TemporaryDirectory() as folder:
        (first := History(locate(folder), "model", AuditSettings())).claim()
        first.add(findings, **ABOUT)
        (file := Path(folder, name)).write_bytes(spoilt(file.read_bytes(), data.draw))
        with outcomes.either():
            (history := History(locate(folder), "model", AuditSettings())).claim()
            assert render_history(history.add(findings, **ABOUT), folder)


@settings(max_examples=200)
@given(st.sampled_from(["scores/_run.json", "scores/_SUCCESS", "model/manifest.json"]), st.data())
def test_any_value_in_a_runs_records(outcomes, name, data):
    with tempfile.TemporaryDirectory() as folder:
        own = Path(shutil.copytree(STORED / "2" / Path(name).parent, Path(folder, "run")))
        (file := own / Path(name).name).write_bytes(spoilt(file.read_bytes(), data.draw))
        with outcomes.either():
            assert Model.load(own) if "model" in name else forte_ray.export(own, f"{folder}/list.csv").of


@settings(max_examples=200)
@given(st.data())
def test_any_value_in_the_record_of_embeddings(outcomes, folder, data):
    from forte_ray.encoders.kinds import describe
    from forte_ray.schema.embedding_record import EmbeddingRecord

    origin = {"source": ["a"], "image_column": None, "image_root": None}
    ((key, text),) = (
        EmbeddingRecord({"a": describe({"a": "numpy:a"})[0]}, images=origin).as_metadata().items()
    )
    table = pa.table({"embedding_a": [[1.0] * 16]}, metadata={key: spoilt(text, data.draw)})
    put_table(folder / "a.parquet", table)
    with outcomes.either():
        assert len(read([folder / "a.parquet", shutil.copy(folder / "a.parquet", folder / "b.parquet")])) == 2


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: forte_ray.score(3, "model", "out"), "source"),
        (lambda: forte_ray.score("a", Model.fit(embeddings(60)), "out"), "model"),
        (lambda: forte_ray.audit(["a", None], "model", "out"), "source"),
        (lambda: forte_ray.audit("a", "model", "out", confidence="0.9"), "confidence"),
        (lambda: forte_ray.fit("a", None), "out"),
        (lambda: forte_ray.embed("a", "out", keep_columns=[1]), "keep_columns"),
        (lambda: forte_ray.embed("a", "out", gpus_per_actor="1"), "gpus_per_actor"),
        (lambda: Model.fit(embeddings(60), encoders=5), "encoders"),
        (lambda: Model.fit(embeddings(60)).score(embeddings(5), alpha=None), "alpha"),
        (lambda: Model.load(b"model"), "path"),
        (lambda: Model.fit(embeddings(60)).extend(embeddings(9, 1), fair_sample="no"), "fair_sample"),
        (lambda: forte_ray.audit("a", "model", "out", thumbnails=0), "thumbnails"),
        (lambda: forte_ray.embed("a", "out", progress="false"), "progress"),
        (lambda: Model.fit(embeddings(60)).score(embeddings(5), alpha=1e-320), "alpha"),
    ],
)
def test_a_wrong_type_is_named(call, name):
    with pytest.raises(InputError, match=f"^{name} must be"):
        call()
