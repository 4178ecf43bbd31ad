"""The other stores on loopback: Azure's emulator, and mocks that follow Google's and the Hub's documents."""

import base64
import hashlib
import hmac
import json
import os
import re
import shutil
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from xml.sax.saxutils import escape

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from helpers.s3_server import listening, serving

TOKEN = "a-secret-token"
AZURE_KEY = base64.b64encode(b"a secret key").decode()
PAGE = 3  # entries in a listing's page


def quiet_environment(folder):
    """Credentials for the mocks. No chain of credentials goes on to a metadata service."""
    return {
        "GOOGLE_APPLICATION_CREDENTIALS": f"{folder}/google.json",
        "NO_GCE_CHECK": "true",
        "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "AZURE_STORAGE_ACCOUNT_NAME": "testing",
        "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
        "AZURE_STORAGE_ENDPOINT": "http://127.0.0.1:9",
        "AZURITE_ACCOUNTS": f"testing:{AZURE_KEY}",
    }


def azurite():
    if not shutil.which("azurite-blob"):
        pytest.skip("needs azurite-blob")
    options = ["--inMemoryPersistence", "--disableTelemetry", "--silent", "--skipApiVersionCheck"]
    return listening("azurite-blob", *options, "--blobHost", "127.0.0.1", "--blobPort")


def azure_signature():
    """An account's shared access signature, in the form of version 2019-12-12."""
    fields = {
        "sp": "rwdlac",
        "ss": "b",
        "srt": "sco",
        "st": "",
        "se": "2099-01-01T00:00:00Z",
        "sip": "",
        "spr": "",
    }
    fields["sv"] = "2019-12-12"
    text = "".join(f"{value}\n" for value in ("testing", *fields.values()))
    fields["sig"] = base64.b64encode(
        hmac.digest(base64.b64decode(AZURE_KEY), text.encode(), "sha256")
    ).decode()
    return urlencode({name: value for name, value in fields.items() if value})


def new_container(endpoint):
    name = f"test-{uuid.uuid4().hex}"
    requests.put(f"{endpoint}/testing/{name}?restype=container&{azure_signature()}").raise_for_status()
    return f"az://{name}"


class Mock(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_any(self):
        address = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        with self.server.lock:
            status, data, headers = self.answer(unquote(address.path), query, body)
        if status == 200 and (part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            start, stop = int(part[1]), min(int(part[2]) + 1, len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            status, data = 206, data[start:stop]
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(data), "Connection": "close"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def log_message(self, *arguments):
        pass

    @classmethod
    def started(cls, **state):
        server = ThreadingHTTPServer(("127.0.0.1", 0), cls, bind_and_activate=False)
        vars(server).update(state, lock=threading.Lock(), request_queue_size=64)
        server.server_bind()
        server.server_activate()
        return serving(server)


def _xml(root, content):
    return f"<{root}>{content}</{root}>".encode()


def _md5(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


class Google(Mock):
    """The XML API of Cloud Storage, and the endpoint for tokens. A bucket is public if its name says so."""

    def answer(self, path, query, body):
        if path == "/token":
            self.server.tokens += 1
            return 200, json.dumps({"access_token": TOKEN, "expires_in": 3600}).encode(), {}
        bucket, _, key = path[1:].partition("/")
        if self.headers["Authorization"] != f"Bearer {TOKEN}" and "public" not in bucket:
            return 401, _xml("Error", "<Code>AuthenticationRequired</Code>"), {}
        if (objects := self.server.buckets.get(bucket)) is None:
            return 404, _xml("Error", "<Code>NoSuchBucket</Code>"), {}
        if not key:
            return 200, self.listing(objects, query), {}
        if self.command in ("PUT", "POST"):
            return self.store(objects, key, query, body)
        if key not in objects:
            return 404, _xml("Error", "<Code>NoSuchKey</Code>"), {}
        if self.command == "DELETE":
            del objects[key]
            return 204, b"", {}
        if self.headers.get("If-Match", etag := _md5(objects[key])) != etag:
            return 412, b"", {}
        return 200, objects[key], {"ETag": etag, "Last-Modified": "Fri, 01 Jan 2027 00:00:00 GMT"}

    def store(self, objects, key, query, body):
        if "uploads" in query:
            self.server.uploads[upload := uuid.uuid4().hex] = {}
            return 200, _xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>"), {}
        if "partNumber" in query:
            self.server.uploads[query["uploadId"]][int(query["partNumber"])] = body
            return 200, b"", {"ETag": _md5(body)}
        if "uploadId" in query:
            objects[key] = b"".join(
                part for _, part in sorted(self.server.uploads.pop(query["uploadId"]).items())
            )
            return 200, _xml("CompleteMultipartUploadResult", f"<ETag>{_md5(objects[key])}</ETag>"), {}
        if self.headers["x-goog-if-generation-match"] == "0" and key in objects:
            return 412, _xml("Error", "<Code>PreconditionFailed</Code>"), {}
        source = self.headers["x-goog-copy-source"]
        objects[key] = objects[unquote(source).partition("/")[2]] if source else body
        return 200, b"", {"ETag": _md5(objects[key])}

    @staticmethod
    def listing(objects, query):
        prefix, after = (
            query.get("prefix", ""),
            query.get("continuation-token") or query.get("start-after", ""),
        )
        keys = sorted(key for key in objects if key.startswith(prefix) and key > after)
        keys = [key for key in keys if "delimiter" not in query or "/" not in key[len(prefix) :]]
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(objects[key])}</Size><ETag>{_md5(objects[key])}</ETag>"
            "<LastModified>2027-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[:PAGE]
        )
        more = (
            f"<NextContinuationToken>{escape(keys[PAGE - 1])}</NextContinuationToken>" if keys[PAGE:] else ""
        )
        return _xml("ListBucketResult", entries + more)


@contextmanager
def google():
    with Google.started(buckets={}, uploads={}, tokens=0) as server:
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "client_email": "test@localhost", "private_key": key.decode()}
        account |= {"token_uri": f"{server.url}/token", "project_id": "test"}
        Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).write_text(json.dumps(account))
        yield server


class Hub(Mock):
    """The data set `owner/name`, which is private. Its files of over a kilobyte are in LFS."""

    def answer(self, path, query, body):
        files = self.server.files
        if path.startswith("/lfs/"):
            return 200, next(data for data in files.values() if self.oid(data) == path[5:]), {}
        match = re.fullmatch(r"(?:/api)?/datasets/owner/name/([\w-]+)/(main|refs/pr/1|\w+)/?(.*)", path)
        if not match or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, b"", {"X-Error-Code": "RepoNotFound"}
        verb, revision, name = match.groups()
        if revision not in ("main", "refs/pr/1"):
            return 404, b"", {"X-Error-Code": "RevisionNotFound"}
        if verb == "paths-info":
            asked = [value for key, value in parse_qsl(body.decode()) if key == "paths"]
            return 200, self.entries(one for one in asked if one in files), {}
        below = sorted(one for one in files if one.startswith(name and f"{name}/"))
        if verb == "tree" and below:
            is_deep = query["recursive"].lower() == "true"
            below = [one for one in below if is_deep or "/" not in one[len(name) + 1 :]]
            start = int(query.get("cursor", 0))
            following = (
                f"http://{self.headers['Host']}{quote(path)}?recursive={is_deep}&cursor={start + PAGE}"
            )
            more = {"Link": f'<{following}>; rel="next"'} if below[start + PAGE :] else {}
            return 200, self.entries(below[start : start + PAGE]), more
        if verb == "tree" or name not in files:
            return 404, b"", {"X-Error-Code": "EntryNotFound"}
        if len(data := files[name]) <= 1000:
            return 200, data, {"ETag": f'W/"{self.oid(data)}"'}
        elsewhere = f"http://{self.headers['Host'].replace('127.0.0.1', 'localhost')}/lfs/{self.oid(data)}"
        return (
            302,
            b"",
            {"Location": elsewhere, "X-Linked-Etag": f'"{self.oid(data)}"', "X-Linked-Size": len(data)},
        )

    @staticmethod
    def oid(data):
        return hashlib.sha256(data).hexdigest()

    def entries(self, names):
        def entry(name):
            about = {"size": len(data := self.server.files[name]), "oid": self.oid(data)}
            in_lfs = (
                {"oid": "of the pointer", "lfs": about | {"pointerSize": 130}} if len(data) > 1000 else {}
            )
            return {"type": "file", "path": name, **about, **in_lfs}

        return json.dumps(list(map(entry, names))).encode()
