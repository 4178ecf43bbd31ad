"""What is relied on in every store, and what is particular to Google's, Azure's and the Hub."""

import json
import os
import pickle
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import stores
from helpers.s3_server import BROKEN_OFF, proxy
from helpers.samples import encoded, picture, write_pictures
from helpers.sources import put, read, tar_of
from huggingface_hub import constants

import forte_ray
from forte_ray import InputError
from forte_ray.columns import IMAGE
from forte_ray.errors import SourceChanged
from forte_ray.sources.access import look_up, read_file
from forte_ray.storage import clouds
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Denied, Outage, Unreachable, thread_map

ENDPOINTS = {
    "s3": "AWS_ENDPOINT_URL",
    "gs": "STORAGE_EMULATOR_HOST",
    "az": "AZURE_STORAGE_ENDPOINT",
    "hf": "HF_ENDPOINT",
}


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(
        constants, "HF_HUB_DISABLE_TELEMETRY", True
    )  # or the client asks the real Hub for a list
    monkeypatch.setenv("HF_TOKEN", stores.TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    with stores.Hub.started(files={}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture(params=["bucket", "gs", "az", "hub"])
def store(request, monkeypatch):
    """A proxy before a store, with its `root` and a function that will `fill` it."""
    given = request.getfixturevalue(request.param)
    root = "hf://datasets/owner/name" if request.param == "hub" else given
    host, _, account = os.environ[ENDPOINTS[root[:2]]].removeprefix("http://").partition("/")
    monkeypatch.setitem(clouds._RETRIES, "backoff", {"init_backoff": timedelta(milliseconds=1)})
    monkeypatch.setattr(time, "sleep", lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.01)))

    def write(files):
        for name, data in files.items():
            (locate(root) / name).write(data)

    with proxy(host) as server:
        monkeypatch.setenv(ENDPOINTS[root[:2]], f"{server.url}/{account}".rstrip("/"))
        server.root, server.fill = root, given.files.update if request.param == "hub" else write
        yield server


def test_listings_lookups_and_ranges_agree_with_what_is_there(store):
    names = [f"a/{n}.jpg" for n in range(9)] + ["a b/é #?%20+.jpg", "a.jpg", "a/deep/0.jpg", "ab/0.jpg"]
    store.fill({name: name.encode() * 200 for name in names} | {"a/empty.jpg": b""})
    root = locate(store.root)
    files = {file.location.relative_to(root): file for file in root.files()}
    assert sorted(files) == sorted([*names, "a/empty.jpg"])
    assert all(file.location.file() == file for file in files.values())
    assert all(read_file(files[name], part=range(2, 9)) == (name.encode() * 9)[2:9] for name in names)
    assert len(list((root / "a").files())) == 11 and len(list((root / "a").children())) == 10
    assert (
        not (root / "a").file() and not list((root / "absent").files()) and not list((root / "a.jpg").files())
    )
    wanted = [*names[:9], "a/empty.jpg", "a/gone.jpg"]
    assert look_up([root / name for name in wanted])[:-1] == [files[name] for name in wanted[:-1]]
    assert sorted(file.location.name for _, file in (root / "a*/[01].jpg").matches()) == [
        "0.jpg",
        "0.jpg",
        "1.jpg",
    ]
    with pytest.raises(FileNotFoundError):
        (root / "gone").read()


@pytest.mark.parametrize("size", [10, 5000])
def test_a_replaced_file_is_never_read(store, size):
    store.fill({"a": bytes(size)})
    file = (locate(store.root) / "a").file()
    store.fill({"a": b"x" * size})
    with pytest.raises(SourceChanged):
        read_file(file, part=range(3))


@pytest.mark.parametrize("fault", [429, 500, 503, BROKEN_OFF])
def test_a_passing_fault_is_ridden_out_and_a_lasting_one_is_an_outage(store, fault):
    store.fill({"a": b"content"})
    faults = iter([fault, fault])
    store.fault = lambda *_: next(faults, None)
    assert (locate(store.root) / "a").read() == b"content"
    store.fault = lambda *_: 503
    with pytest.raises(Outage):
        (locate(store.root) / "a").read()
    with pytest.raises(Outage):
        list(locate(store.root).files())
    store.fault = lambda *_: 403
    with pytest.raises(Denied):
        (locate(store.root) / "a").read()


def test_a_store_that_is_not_there(store, monkeypatch):
    monkeypatch.setenv(ENDPOINTS[store.root[:2]], "http://127.0.0.1:9")
    with pytest.raises(Unreachable):
        (locate(store.root) / "a").read()


@pytest.mark.parametrize("kind", ["bucket", "gs", "az"])
def test_writes(request, kind):
    root, large = locate(request.getfixturevalue(kind)), np.random.default_rng(0).bytes(17 << 20)
    (root / "large").write(large)
    (root / "large").move(root / "moved")
    assert [file.location.read() for file in root.files()] == [large]
    (root / "once")._create_atomically(b"first")
    with pytest.raises(FileExistsError):
        (root / "once")._create_atomically(b"second")
    assert (root / "once").read() == b"first"
    with pytest.raises(InputError, match=r"no such bucket|NoSuchBucket"):
        read(root.address + "x")


def test_each_store_gives_the_same_bytes_and_is_read_about_once(store, tmp_path):
    pictures = {f"{seed}.png": encoded(picture(seed).resize((200, 200))) for seed in range(40)}
    files = {f"loose/{name}": data for name, data in pictures.items()} | {"shard.tar": tar_of(pictures)}
    store.fill(files)
    for name, data in files.items():
        (locate(tmp_path / "local") / name).write(data)
    write_pictures(tmp_path / "trusted", range(100, 170))
    forte_ray.fit(tmp_path / "trusted", tmp_path / "model", encoders="numpy:net")
    results = []
    for name, source in (("here", tmp_path / "local"), ("there", store.root)):
        store.sent.clear()
        forte_ray.score(source, tmp_path / "model", tmp_path / name)
        fetched = sum(store.sent)
        out = (
            f"{store.root}/clean"
            if name == "there" and store.root[:2] != "hf"
            else tmp_path / f"clean-{name}"
        )
        forte_ray.export(tmp_path / name, out)
        exported = {
            file.location.relative_to(locate(out)): file.location.read() for file in locate(out).files()
        }
        scores = pd.read_parquet(tmp_path / name).drop(columns="id").to_json()
        results.append((scores, {name: data for name, data in exported.items() if name[0] != "_"}))
    assert results[0] == results[1] and len(results[0][1]) > 30
    assert 1 <= fetched / sum(map(len, files.values())) < 1.1


@pytest.mark.slow
def test_a_clusters_workers_read_one_store_and_write_another(cluster, gs, az):
    """The endpoints reach them with the addresses."""
    for seed in range(5):
        (locate(gs) / f"{seed}.png").write(encoded(picture(seed)))
    assert forte_ray.embed(gs, f"{az}/embedded", encoders="numpy:net").embedded == 5
    assert read(f"{az}/embedded")["id"].to_pylist() == [f"{gs}/{seed}.png" for seed in range(5)]


def test_objects_that_stand_for_folders(gs, google):
    google.buckets[gs[5:]].update(
        {"set/": b"", "set/a/": b"", "set/a/0.jpg": b"x", "set/none/": b"", "set/e.jpg": b""}
    )
    assert [file.location.name for file in locate(f"{gs}/set").files()] == ["0.jpg", "e.jpg"]


def test_google_is_asked_for_one_token_and_a_public_bucket_needs_none(gs, google, monkeypatch):
    before = google.tokens
    thread_map(lambda number: (locate(gs) / str(number)).write(b""), range(32))
    assert google.tokens == before + 1

    google.buckets["public"] = {"0.jpg": b"x"}
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.setenv("CLOUDSDK_CONFIG", os.devnull)
    clouds._google_tokens.cache_clear()
    with pytest.raises(InputError, match=r"gcloud auth application-default login.*--no-sign-request"):
        read("gs://public")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "yes")
    assert len(read("gs://public")) == 1


@pytest.mark.parametrize("field", ["AccountKey", "SharedAccessSignature"])
def test_azures_connection_string_and_no_secret_in_any_output(az, azurite, monkeypatch, field):
    secret = stores.AZURE_KEY if field == "AccountKey" else stores.azure_signature()
    for name in ("ACCOUNT_NAME", "ACCOUNT_KEY", "ENDPOINT"):
        monkeypatch.delenv(f"AZURE_STORAGE_{name}")
    with pytest.raises(InputError, match="AZURE_STORAGE_ACCOUNT_NAME"):
        locate(az)
    with proxy(azurite) as server:
        stated = f"AccountName=testing;{field}={secret};BlobEndpoint={server.url}/testing;"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", stated)
        put(az, "0.jpg")
        assert len(read(az)) == 1
        server.fault = lambda *_: 403
        with pytest.raises(InputError) as refusal:
            read(az)
    with pytest.raises(InputError, match="AZURE_STORAGE_SAS_TOKEN") as other:
        locate(f"{az}?{stores.azure_signature()}")
    told = f"{refusal.value} {refusal.value.__cause__} {other.value} {pickle.dumps(locate(az))}"
    assert stores.AZURE_KEY not in told and "sig=" not in told


def test_azures_own_login(az, azurite, monkeypatch, tmp_path):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    with pytest.raises(InputError, match="az login"):
        read(az)
    answer = json.dumps({"accessToken": stores.TOKEN, "expires_on": int(time.time()) + 3600})
    Path(program := tmp_path / "az").write_text(f"#!/bin/sh\necho '{answer}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    with proxy(azurite) as server, pytest.raises(Denied):  # the emulator takes tokens only over TLS
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{server.url}/testing")
        server.fault = lambda *_: 403
        (locate(az) / "a").read()
    assert server.asked[0]["Authorization"] == f"Bearer {stores.TOKEN}"
    clouds._azure_tokens.cache_clear()


def test_the_hubs_addresses(hub, monkeypatch, tmp_path):
    hub.files.update({"data/0.jpg": b"x", ".gitattributes": b"*"})
    (tmp_path / "list.csv").write_text("path\nhf://datasets/owner/name/data/0.jpg\n")
    for source in ("name", "name/", "name@refs/pr/1/data", "name/**/*.jpg", "name/data/{0,0}.jpg"):
        assert read(f"hf://datasets/owner/{source}")[IMAGE].to_pylist() == [b"x"]
    assert read(tmp_path / "list.csv")[IMAGE].to_pylist() == [b"x"]
    for address, message in {
        "hf://owner/name": "hf://datasets/OWNER/NAME",
        "hf://datasets/owner/name@other": "no such revision",
        "hf://datasets/owner/other": "HF_TOKEN",
    }.items():
        with pytest.raises(InputError, match=message):
            read(address)
    with pytest.raises(InputError, match="hf upload"):
        forte_ray.embed("hf://datasets/owner/name", "hf://datasets/owner/name/out", encoders="numpy:net")
