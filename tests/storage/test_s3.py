"""S3 as organisations set it up."""

import base64
import errno
import hashlib
import json
import socket
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
from helpers.s3_server import proxy
from helpers.sources import put, read, tar_of
from helpers.stores import Mock

from forte_ray import InputError
from forte_ray.errors import SourceChanged, Unreadable
from forte_ray.sources.access import parsing, read_file
from forte_ray.sources.open_source import open_source
from forte_ray.storage import s3
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Denied, Outage, Unreachable, thread_map
from forte_ray.storage.run_folder import RunFolder


@pytest.fixture
def client(bucket):
    return boto3.client("s3"), bucket.removeprefix("s3://")


def test_a_policy_for_one_prefix(bucket, s3_endpoint, monkeypatch):
    put(bucket, "team/0.jpg", "other/1.jpg")

    def policy(method, path):
        """As on AWS, a missing key is denied too."""
        address = urlsplit(path)
        key = parse_qs(address.query).get("prefix", [address.path.split("/", 2)[-1]])[0]
        return 403 if not key.startswith("team/") or (method == "HEAD" and key != "team/0.jpg") else None

    with proxy(s3_endpoint) as server:
        server.fault = policy
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        assert read(f"{bucket}/team")["id"].to_pylist() == [f"{bucket}/team/0.jpg"]
        assert not RunFolder(locate(f"{bucket}/team/out"), {}).finished()
        with pytest.raises(Denied):
            locate(f"{bucket}/other").file()


def test_a_public_bucket_without_credentials(bucket, client, monkeypatch):
    client[0].put_object(Bucket=client[1], Key="0.jpg", Body=b"x", ACL="public-read")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")  # for a client of its own
    with pytest.raises(InputError, match="--no-sign-request"):
        read(bucket)
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    file = open_source(bucket).first_file()[0]
    monkeypatch.delenv("AWS_NO_SIGN_REQUEST")  # as in a worker
    assert file.read() == b"x"


def test_objects_that_stand_for_folders(bucket, client):
    for key in (
        "scans",
        "scans/a",
        "scans/a_$folder$",
        "scans/empty.jpg",
        "out_$folder$",
        "out/x_$folder$",
        "out",
    ):
        client[0].put_object(Bucket=client[1], Key=key)
    put(bucket, "scans/a-1.jpg", "scans/a/0.jpg")
    found = [file.location.relative_to(locate(bucket)) for file in locate(f"{bucket}/scans").files()]
    assert sorted(found) == ["scans/a-1.jpg", "scans/a/0.jpg", "scans/empty.jpg"]
    assert len(read(f"{bucket}/scans")) == 3
    assert not RunFolder(locate(f"{bucket}/out"), {}).finished()


def test_an_endpoint_without_a_scheme(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "localhost:9000")
    with pytest.raises(InputError, match="AWS_ENDPOINT_URL must start with https://"):
        read("s3://bucket/x")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://")
    with pytest.raises(InputError, match="settings for S3"):
        read("s3://bucket/x")


def test_archived_objects_are_told_at_the_start(bucket, client):
    put(bucket, "0.jpg")
    (locate(bucket) / "list.csv").write(b"path\n1.jpg\n")
    for key in ("1.jpg", "a.tar"):
        client[0].put_object(Bucket=client[1], Key=key, Body=tar_of({"0.jpg": b"x"}), StorageClass="GLACIER")
    for source, count in ((bucket, 2), (f"{bucket}/list.csv", 1), (f"{bucket}/*.tar", 1)):
        with pytest.raises(InputError, match=rf"{count} file.s. are in an archive.*restore-object"):
            open_source(source)
    with pytest.raises(Unreadable, match="restore it"):
        read_file(locate(f"{bucket}/1.jpg").file())
    client[0].restore_object(Bucket=client[1], Key="a.tar", RestoreRequest={"Days": 1})
    assert read(f"{bucket}/*.tar")["error"].to_pylist() == [None]


def test_an_endpoint_that_never_answers_is_asked_once(monkeypatch):
    monkeypatch.setattr(s3, "_READ_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Unreachable, match="has given no answer"):
            read("s3://bucket/x")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_an_object_that_is_replaced_is_never_read_as_a_mix(bucket):
    (place := locate(f"{bucket}/a.tar")).write(b"old" * 9)
    file = place.file()
    with pytest.raises(SourceChanged), parsing(file, "damaged", buffered=False) as stream:
        assert stream.read(3) == b"old"
        place.write(b"new" * 9)
        stream.read(3)
    with pytest.raises(SourceChanged):
        read_file(file)


@pytest.mark.parametrize("size", [0, 10, 9 << 20])
def test_every_put_has_the_checksum_that_object_lock_demands(bucket, size):
    file, data, sent = locate(bucket) / "a", bytes(size), []

    def record(request, **_):
        if request.method == "PUT":
            sent.append(request.headers["Content-MD5"])

    file._s3.meta.events.register("before-send.s3", record)
    try:
        file.write(data)
        (file.parent / "b").create(b"new")
    finally:
        file._s3.meta.events.unregister("before-send.s3", record)
    parts = [data[start : start + (8 << 20)] for start in range(0, size or 1, 8 << 20)]
    assert sorted(sent) == sorted(base64.b64encode(hashlib.md5(part).digest()) for part in (*parts, b"new"))
    assert file.read() == data


def test_a_directory_bucket_is_refused_by_name():
    with pytest.raises(InputError, match="photos--usw2-az1--x-s3 is a directory bucket"):
        locate("s3://photos--usw2-az1--x-s3/a").file()


@pytest.mark.parametrize("flaw", ["refuses", "ignores"])
def test_a_file_is_created_once_on_storage_without_conditions(root, monkeypatch, flaw):
    def create(location, data):
        if flaw == "refuses":
            raise OSError(errno.EPERM, "Operation not permitted")
        location.write(data)

    file = locate(root) / "history.json"
    monkeypatch.setattr(type(file), "_create_atomically", create)
    file.create(b"first")
    with pytest.raises(FileExistsError):
        file.create(b"second")
    assert file.read() == b"first"


class Metadata(Mock):
    """A machine's metadata service, which first gives the statuses in `busy`."""

    def answer(self, path, query, body):
        if self.server.busy:
            return self.server.busy.pop(), b"", {}
        if not path.endswith("/role"):
            return 200, b"role", {}
        self.server.fetches += 1
        keys = {
            "AccessKeyId": "a",
            "SecretAccessKey": "b",
            "Token": "c",
            "Expiration": "2099-01-01T00:00:00Z",
        }
        return 200, json.dumps(keys).encode(), {}


@pytest.mark.parametrize("busy", [0, 3, 4])
def test_a_machines_credentials_are_fetched_once_and_a_busy_service_is_an_outage(bucket, monkeypatch, busy):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(s3, "_PAUSES", (0, 0, 0))
    with Metadata.started(busy=[429] * busy, fetches=0) as service:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        monkeypatch.setenv("AWS_REGION", f"eu-north-{busy}")  # for a client of its own
        if busy == 4:
            with pytest.raises(Outage, match="429"):
                (locate(bucket) / "a").file()
        assert thread_map(lambda name: (locate(bucket) / name).file(), "abcdefghijklmnop") == [None] * 16
    assert service.fetches == 1


def test_an_expired_session_is_named(bucket, s3_endpoint, monkeypatch):
    with proxy(s3_endpoint) as server, pytest.raises(InputError, match="session has expired"):
        server.fault = lambda *_: 400
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        read(f"{bucket}/a")


@pytest.mark.parametrize("payer", [None, "requester"])
def test_requests_are_paid_for_only_on_request(bucket, s3_endpoint, monkeypatch, payer):
    put(bucket, "0.jpg")
    with proxy(s3_endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_REQUEST_PAYER", payer or "")
        assert len(read(bucket)) == 1
    assert {headers["x-amz-request-payer"] for headers in server.asked} == {payer}
    assert all(("x-amz-request-payer" in headers["Authorization"]) == bool(payer) for headers in server.asked)
