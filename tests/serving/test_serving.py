"""One real server, with two replicas of each deployment, from its start to its end."""

import gzip
import http.client
import ipaddress
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import nibabel
import numpy as np
import psutil
import pyarrow.compute as pc
import pytest
import requests
import schemathesis
from helpers.in_process import scored
from helpers.samples import encoded, picture
from helpers.scans import (
    PERSON,
    dicom_bytes,
    dicom_object,
    dicom_slice,
    phantom,
    save_dicom,
    save_nifti,
    save_series,
)
from helpers.server import load, serving, wait_until
from helpers.sources import read
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from pydicom import uid
from schemathesis import checks

from forte_ray import Model, Note
from forte_ray.sources.open_source import open_source

PICTURES = [encoded(picture(seed, novel=seed % 3 == 1)) for seed in range(100, 112)]
CONFORMANCE = ["status_code_conformance", "content_type_conformance", "response_schema_conformance"]
SAMPLES = [
    *(encoded(picture(0), kind) for kind in ("PNG", "JPEG", "GIF", "TIFF", "WEBP", "BMP")),
    nibabel.Nifti1Image(phantom(), np.eye(4)).to_bytes(),
    dicom_bytes(dicom_slice(phantom()[:, :, 0], (0, 0, 0))),
]


pytestmark = [pytest.mark.slow, pytest.mark.may_warn("patients_guessed")]


def messages_in(answer):
    return [warning["message"] for warning in answer["warnings"]]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("serving")
    for name, shards in (("old", 1), ("new", 3)):
        trusted = [picture(seed) for seed in range(90)]
        trusted += [save_nifti(work / f"scans/{seed}.nii", phantom(1 + seed)) for seed in range(19)]
        Model.fit(trusted, encoders="numpy:net", shards=shards, seed=shards).save(work / name)
    (work / "current").write_text("old\n")
    return work


@pytest.fixture(scope="module")
def server(work):
    limits = "--max-body-mb", 2, "--max-files", 20, "--max-pixels", 1_000_000, "--max-requests", 4
    log = "--log", work / "log", "--log-seconds", 3600
    with serving(
        "--model",
        work / "current",
        "--replicas",
        2,
        "--encoder-plan",
        "pools",
        *limits,
        *log,
        token="for-tests",
    ) as server:
        yield server


@pytest.fixture(scope="module")
def model(work):
    return Model.load(work / "old")


def assert_same(results, expected):
    """Up to the encoder's rounding."""
    assert len(results) == len(expected)
    for result, row in zip(results, expected, strict=True):
        assert result.keys() == row.keys()
        assert (result["error"], result["score"]) == (row["error"], pytest.approx(row["score"], abs=0.02))
        assert (result["reason"] is None) == result["keep"] == (result["is_outlier"] is False)
        for name in ("scan_reason", "width", "slice_spacing"):
            assert result.get(name) == row.get(name)
        assert result["p_value"] == pytest.approx(row["p_value"], abs=0.07)


def files(*contents):
    return [("files", (f"{place}.jpg", data)) for place, data in enumerate(contents)]


def test_one_image_gets_the_batch_answer(server, model):
    answer = server.post(data=PICTURES[0], params={"id": "<b>café</b>"}).json()
    assert_same(answer["results"], model.score(PICTURES[:1]).to_pylist())
    assert (answer["results"][0]["id"], answer["results"][0]["is_outlier"]) == ("<b>café</b>", True)
    assert answer["model"] == server.get("/model").json()["fingerprint"]


def test_embeddings_in_json_are_judged_by_content_alone(server, model):
    vectors = np.random.default_rng(0).normal(size=(3, 16)).tolist()
    answer = server.post(json={"embeddings": {"net": vectors}}).json()
    with pytest.warns(Note) as notes:
        assert_same(answer["results"], model.score({"net": vectors}).to_pylist())
    assert messages_in(answer) == [str(notes[0].message)] and "content alone" in messages_in(answer)[0]
    assert server.post(data=PICTURES[0]).json()["warnings"] == []


def test_a_bad_image_fails_only_itself(server, model, work):
    path = str(work / "old/manifest.json").encode()
    images = [*PICTURES, b"", PICTURES[0][:300], path, server.url.encode(), encoded(picture(0), "AVIF")]
    results = server.post(files=files(*images, encoded(picture(0, size=(1001, 1000)), "JPEG"))).json()[
        "results"
    ]
    assert [row["id"] for row in results] == [f"{place}.jpg" for place in range(18)]
    assert_same(results[:-1], model.score(images).to_pylist())
    assert results[-1]["error"] == "the image is larger than the limit of 1 million pixels"
    named = server.post(files={"files": (path, b"")}).json()["results"]
    assert named[0]["error"] == "the file is empty"


def test_scans(server, model, tmp_path):
    series = sorted(save_series(tmp_path / "series", phantom()).iterdir())
    report = save_dicom(tmp_path / "report", dicom_object(uid.BasicTextSRStorage))
    response = server.post(files=[("files", (path.name, path.read_bytes())) for path in [report, *series]])
    expected = model.score(series).to_pylist()
    assert_same(response.json()["results"], expected)
    assert [row["id"] for row in response.json()["results"]] == [
        row["id"].rpartition("/")[2] for row in expected
    ]
    assert response.json()["skipped"] == 1
    assert [row["scan_p_value"] for row in response.json()["results"]] == [expected[0]["scan_p_value"]] * 6
    assert expected[0]["scan_p_value"] > 0.05 and response.json()["warnings"] == []
    assert not any(secret in response.text for secret in PERSON.values())
    assert_same(
        server.post(data=save_nifti(tmp_path / "a.nii.gz", phantom()).read_bytes()).json()["results"],
        expected,
    )
    assert server.post(data=report.read_bytes()).status_code == 422

    def volume(*shape):
        return gzip.compress(nibabel.Nifti1Image(np.zeros(shape, np.uint8), np.eye(4)).to_bytes())

    assert (
        "limit of 1,000,000 voxels" in server.post(data=volume(50, 50, 50, 9)).json()["results"][0]["error"]
    )
    assert server.post(data=volume(1, 1, 1, 3000)).status_code == 413


@pytest.mark.may_warn("embed_again")
def test_embeddings_as_json(server, model):
    vectors = np.random.default_rng(0).random((3, server.get("/model").json()["encoders"]["net"]), np.float32)
    body = {"embeddings": {"net": [*vectors.tolist(), [1], None]}, "ids": [*"abc", 7, 8]}
    results = server.post(json=body).json()["results"]
    assert results[:3] == model.score({"net": vectors}, ids="abc").to_pylist()
    assert [(row["id"], row["score"], bool(row["error"])) for row in results[3:]] == [
        ("7", None, True),
        ("8", None, True),
    ]


@pytest.mark.parametrize(
    ("sent", "status", "message"),
    [
        ({}, 422, "There is no image"),
        ({"files": {"photo": PICTURES[0]}}, 422, "called `files`"),
        (
            {"data": b"--x\r\nnonsense", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
            422,
            "multipart",
        ),
        ({"files": files(*[b"x"] * 21)}, 413, "limit of 20"),
        ({"data": bytes(2**21 + 1)}, 413, "limit of 2 MiB"),
        ({"data": iter([bytes(2**20)] * 3)}, 413, "limit of 2 MiB"),
        ({"json": {"url": "http://127.0.0.1:9/a.jpg"}}, 422, "JSON can't be used"),
        ({"json": {"embeddings": {"other": [[1]]}}}, 422, "needs embedding_net"),
        ({"json": {"embeddings": {"net": [[1]]}, "ids": []}}, 422, "as there are ids"),
        ({"json": {"embeddings": {"net": [[1]] * 21}}}, 413, "limit of 20"),
        ({"json": {"embeddings": {"net": [[0] * 500_000]}}}, 413, "JSON is larger"),
        ({"data": b"x", "headers": {"Authorization": "Bearer sésame"}}, 401, "token"),
    ],
)
def test_a_bad_request_is_told_why(server, sent, status, message):
    response = server.post(**sent)
    assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text


def test_alpha_and_unknown_parameters(server, model):
    answer = server.post(files=files(*PICTURES), params={"alpha": 0.6, "alhpa": 1}).json()
    assert [row["is_outlier"] for row in answer["results"]] == [
        row["p_value"] <= 0.6 for row in answer["results"]
    ]
    assert any(0.05 < row["p_value"] <= 0.6 for row in answer["results"])
    assert messages_in(answer) == ["These parameters are unknown, and had no effect: alhpa."]
    assert "least alpha that works" in server.post(data=PICTURES[0], params={"alpha": 1e-6}).json()["detail"]
    assert {server.post(data=b"x", params={"alpha": own}).status_code for own in ("0", "nan", "x")} == {422}


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.MGHImage])
def test_scans_count_by_what_they_unpack_to(server, kind):
    scan = gzip.compress(kind(np.zeros((100, 100, 100), np.uint8), np.eye(4)).to_bytes())
    assert server.post(files=files(*[scan] * 4)).status_code == 200
    response = server.post(files=files(*[scan] * 5))
    assert (response.status_code, "limit of 4,000,000 voxels" in response.text) == (413, True)


def test_bulky_requests_leave_room_for_single_images(server):
    """Each gateway admits 4 requests, and at most 2 bulky ones."""
    slow = gzip.compress(nibabel.Nifti1Image(np.zeros((2, 2, 4000), np.uint8), None).to_bytes())
    with ThreadPoolExecutor(5) as pool:
        bulky = [pool.submit(server.post, files=files(*[slow] * 6)) for _ in range(5)]
        assert next(as_completed(bulky)).result().status_code == 429
        assert server.post(data=PICTURES[0]).status_code == 200 and server.get("/healthz").ok
    assert {own.result().status_code for own in bulky} == {200, 429}


def total(server, name, **labels):
    samples = (
        s for family in text_string_to_metric_families(server.get("/metrics").text) for s in family.samples
    )
    return sum(
        s.value for s in samples if s.name == f"forte_ray_{name}" and labels.items() <= s.labels.items()
    )


def test_the_proxy_refuses_a_huge_body_before_it_is_sent(server):
    before = total(server, "requests_total", route="/score")
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/score", headers=server.headers | {"Content-Length": str(1 << 40)})
        assert connection.getresponse().status == 413
    assert total(server, "requests_total", route="/score") == before  # no gateway saw it


def test_only_health_and_docs_need_no_token(server):
    paths = ["/healthz", "/docs", "/openapi.json", "/model", "/metrics"]
    assert [requests.get(server.url + path).status_code for path in paths] == [200, 200, 200, 401, 401]


def test_nothing_listens_beyond_loopback(server):
    sockets = [
        s
        for process in server.processes()
        for s in process.net_connections()
        if s.status == psutil.CONN_LISTEN
    ]
    hosts = {ipaddress.ip_address(s.laddr.ip.removeprefix("::ffff:")) for s in sockets}
    assert hosts
    assert all(host.is_loopback for host in hosts)


def test_overload_is_refused_and_counted_by_all_gateways(server, model):
    names = [("requests_total", {"status": "429"}), ("requests_total", {"route": "/score"})]
    names += [("images_total", {"result": "flagged"})]
    before = [total(server, name, **labels) for name, labels in names]
    with load(server, PICTURES, clients=24, pause=0.2) as answers:
        wait_until(lambda: sum(answer.status == 200 for answer in answers) > 40)
        assert server.get("/healthz").ok
    assert {(answer.status, answer.retry_after) for answer in answers} == {(200, None), (429, "1")}
    expected, served = (
        model.score(PICTURES).to_pylist(),
        [answer for answer in answers if answer.status == 200],
    )
    assert_same(
        [answer.body["results"][0] for answer in served], [expected[answer.image] for answer in served]
    )
    counted = [total(server, name, **labels) - was for (name, labels), was in zip(names, before, strict=True)]
    flagged = sum(answer.body["results"][0]["is_outlier"] for answer in served)
    assert counted == [len(answers) - len(served), len(answers), flagged]
    assert total(server, "model_info", fingerprint=served[0].body["model"]) == 2
    assert 0 < total(server, "flagged_share") <= 2
    assert len(served) < total(server, "request_seconds_count", route="/score")


def test_requests_made_from_the_openapi_document(server):
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    scoring = [
        schema["/score"]["POST"].as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
    ]
    statuses, wanted = Counter(), [checks.not_a_server_error, *map(checks.CHECKS.get_one, CONFORMANCE)]

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.one_of(*scoring, schema.as_strategy()))
    def any_request(case):
        statuses[case.call_and_validate(headers=server.headers, checks=wanted).status_code] += 1

    @settings(max_examples=100)
    @given(
        st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), max_size=6)
    )
    def any_damage(sample, changes):
        data = bytearray(sample)
        for place, value in changes:
            data[place % len(data)] = value
        assert server.post(data=bytes(data)).status_code in (200, 413, 422)

    any_request()
    any_damage()
    assert {200, 422} <= statuses.keys()


def test_killed_replicas_give_no_wrong_answer_and_come_back(server, model):
    kinds = [f"ServeReplica:forte-ray:{name}" for name in ("Encoders-0", "Shards-0", "Gateway")]
    with load(server, PICTURES, clients=3, pause=0.1) as answers:
        for kind in kinds:
            if kind.endswith("Gateway"):
                assert {answer.status for answer in answers} == {200}
            seen = len(answers)
            server.processes(kind)[0].kill()
            wait_until(lambda seen=seen: len(answers) > seen + 20)
    assert (
        sum(answer.status != 200 for answer in answers) <= 6
    )  # those that the dead gateway had, or was just sent
    expected, served = (
        model.score(PICTURES).to_pylist(),
        [answer for answer in answers if answer.status == 200],
    )
    assert_same(
        [answer.body["results"][0] for answer in served], [expected[answer.image] for answer in served]
    )
    wait_until(
        lambda: total(server, "model_info") == 2 and all(len(server.processes(kind)) == 2 for kind in kinds)
    )


def test_a_new_model_rolls_out_and_a_damaged_one_does_not(server, work):
    shard = shutil.copytree(work / "new", work / "damaged") / "shards/0002/anchors-0.faiss"
    shard.write_bytes(shard.read_bytes()[::-1])
    old = server.get("/model").json()["fingerprint"]
    with load(server, PICTURES, clients=3) as answers:
        (work / "current").write_text("damaged")
        wait_until(lambda: "old model stays in service" in server.log.read_text())
        assert "anchors-0.faiss" in server.log.read_text()
        assert {answer.body["model"] for answer in answers} == {old}
        (work / "current").write_text("new")
        wait_until(
            lambda: total(server, "model_info", fingerprint=old) == 0 and answers[-1].body["model"] != old
        )
    assert {answer.status for answer in answers} == {200}
    expected = {name == "old": Model.load(work / name).score(PICTURES).to_pylist() for name in ("old", "new")}
    rows = [expected[answer.body["model"] == old][answer.image] for answer in answers]
    assert_same([answer.body["results"][0] for answer in answers], rows)


def test_sigterm_ends_it_all_with_the_log_written(server, work):
    answer = server.post(files=files(*PICTURES, b""), params={"group": "last"}).json()
    processes = server.processes()
    assert server.stop() == 0
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert all(
        line.startswith(("Serving the model", "Note: ")) for line in server.log.read_text().splitlines()
    )

    folder = work / "log" / answer["model"][:12]
    logged = read(folder, passthrough=["group"])
    logged = logged.filter(pc.field("group") == "last")
    assert logged["error"].to_pylist() == [row["error"] for row in answer["results"]]
    model = Model.load(work / ("old" if (work / "current").read_text().strip() == "old" else "new"))
    assert scored(model, logged)["score"].to_pylist() == [row["score"] for row in answer["results"]]
    assert logged["near_hash"].null_count == 1
    assert open_source(folder).record.specs == model._scorer.specs
