"""The usual server on one machine: its gateways hold the model, and listen by themselves."""

import http.client
import ipaddress
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pyarrow.parquet as pq
import pytest
import requests
from helpers.samples import encoded, picture
from helpers.server import load, serving, wait_until

from forte_ray import Model

pytestmark = pytest.mark.slow

PICTURES = [encoded(picture(seed, novel=seed % 3 == 1), "JPEG") for seed in range(100, 108)]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("together")
    for name, shards in (("old", 1), ("new", 2)):
        Model.fit(list(map(picture, range(90))), encoders="numpy:net@0.05", shards=shards, seed=shards).save(
            work / name
        )
    (work / "current").write_text("old")
    return work


@pytest.fixture(scope="module")
def server(work):
    options = "--replicas", 2, "--max-body-mb", 1, "--log", work / "log", "--log-seconds", 3600
    with serving("--model", work / "current", *options, token="for-tests") as server:
        yield server


def test_only_gateways_run_and_they_keep_the_guards(server):
    assert (len(server.processes("ServeReplica")), server.processes("ProxyActor")) == (2, [])
    assert requests.post(f"{server.url}/score", data=PICTURES[0]).status_code == 401
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/score", headers=server.headers | {"Content-Length": str(1 << 40)})
        assert connection.getresponse().status == 413
    listening = [s for p in server.processes() for s in p.net_connections() if s.status == psutil.CONN_LISTEN]
    assert all(ipaddress.ip_address(s.laddr.ip.removeprefix("::ffff:")).is_loopback for s in listening)


def test_a_new_model_rolls_out_and_no_request_fails(server, work):
    old = server.get("/model").json()["fingerprint"]
    with load(server, PICTURES, clients=3) as answers:
        wait_until(lambda: len(answers) > 10)
        (work / "current").write_text("new")
        wait_until(lambda: old not in server.get("/metrics").text and answers[-1].body["model"] != old)
    expected = {name == "old": Model.load(work / name).score(PICTURES)["p_value"] for name in ("old", "new")}
    for answer in answers:
        assert (
            answer.body["results"][0]["p_value"]
            == expected[answer.body["model"] == old][answer.image].as_py()
        )


def test_the_other_gateway_answers_until_a_killed_one_is_back(server):
    (killed := server.processes("ServeReplica")[0]).kill()
    wait_until(lambda: not killed.is_running())
    assert all(server.post(data=PICTURES[0]).ok for _ in range(10))
    wait_until(lambda: server.get("/metrics").text.count("\nforte_ray_model_info") == 2)


def test_sigterm_lets_a_request_finish_and_logs_it(server, work):
    files = [("files", (f"{number}.jpg", data)) for number, data in enumerate(PICTURES * 8)]
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(server.post, files=files, params={"group": "last"})
        with suppress(TimeoutError):
            slow.result(1)
        assert server.stop() == 0
    assert len(slow.result().json()["results"]) == len(files)
    groups = [pq.read_table(part)["group"].to_pylist() for part in (work / "log").rglob("*.parquet")]
    assert sum(part.count("last") for part in groups) == len(files)
