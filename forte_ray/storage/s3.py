"""S3 and S3-compatible storage, configured as for any boto3 program."""

import base64
import bisect
import functools
import hashlib
import io
import itertools
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    HTTPClientError,
    IncompleteReadError,
    ReadTimeoutError,
)
from botocore.exceptions import ConnectionError as NoConnection

from forte_ray.errors import InputError, SourceChanged, without_credentials
from forte_ray.notes import note
from forte_ray.storage.paths import (
    PAYER_VARIABLE,
    USUAL_MODE,
    Archived,
    Denied,
    File,
    Frozen,
    Listed,
    Location,
    NoCredentials,
    Outage,
    Unreachable,
    is_set,
    is_transient,
    is_unsigned,
    once_for_each_process,
    stream_of,
)

# 409 and 412 are how a conditional write loses.
_ERRORS = {403: Denied, 404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}
_BODY_TRIES = 3  # boto3 tries a request again, but not an answer that breaks off
_READ_SECONDS = 20
_PAUSES = (0.3, 1, 3)  # in seconds, before the machine's metadata service is asked again
_BUSY_CODES = ("RequestTimeout", "Throttling", "IDPCommunicationError")  # the last two are of STS
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # how their names end, and those of their access points
_ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")
_FOLDER_MARKS = ("/", "_$folder$")  # consoles and Hadoop make empty objects to stand for folders


class _Unexplained(OSError):
    """A bad request whose answer had no body, as none has to a HEAD. A listing then tells the cause."""


class _RetryPolicy:
    """Decides about retries. An endpoint that has never answered is not asked again, and one that falls silent is."""

    answered = False

    def __call__(self, caught_exception: Exception | None, endpoint: Any, **_: Any) -> None:
        self.answered |= caught_exception is None
        if isinstance(caught_exception, ReadTimeoutError):
            silence = f"{endpoint.host} has given no answer for {_READ_SECONDS} seconds"
            if not self.answered:
                raise Unreachable(without_credentials(silence))
            note("waiting", f"{silence}. Still waiting for it.")


def _add_checksum(params: dict[str, Any], **_: Any) -> None:
    """Send the body's MD5. A bucket with Object Lock demands a checksum, and every S3 server knows this one."""
    body = params["body"]
    stream = io.BytesIO(body) if isinstance(body, bytes) else body
    start = stream.tell()
    checksum = hashlib.md5(usedforsecurity=False)
    while block := stream.read(1 << 20):
        checksum.update(block)
    stream.seek(start)
    params["headers"]["Content-MD5"] = base64.b64encode(checksum.digest()).decode()


def _patiently(send: Callable[[Any], Any], request: Any) -> Any:
    """Ask the machine's metadata service. botocore would take a busy one for a machine with no credentials."""
    for pause in (0, *_PAUSES):
        time.sleep(pause * random.uniform(0.5, 1.5))
        if not is_transient((response := send(request)).status_code):
            return response
    raise Outage(
        f"The metadata service answered {response.status_code} when it was asked for AWS credentials"
    )


def _session(unsigned: bool) -> boto3.Session:
    """Return a session that has looked for its credentials. None is made without any, so none is kept."""
    core = botocore.session.get_session()
    connection = core.get_component("credential_provider").get_provider("iam-role")._role_fetcher._session
    connection.send = functools.partial(_patiently, connection.send)
    if not (unsigned or core.get_credentials()):
        raise NoCredentials("AWS", "Give them as for any boto3 program")
    return boto3.Session(botocore_session=core)


def _offer_to_pay(request: Any, **_: Any) -> None:
    del request.headers["x-amz-request-payer"]  # a request that is tried again has it already
    request.headers["x-amz-request-payer"] = "requester"


@once_for_each_process
def _client(endpoint: str | None, region: str | None, unsigned: bool, pays: bool) -> Any:
    config = Config(
        retries={"mode": "standard", "max_attempts": 4},
        max_pool_connections=32,
        connect_timeout=10,
        read_timeout=_READ_SECONDS,
        signature_version=UNSIGNED if unsigned else None,
        # Many S3-compatible servers reject the checksums that boto3 would otherwise add.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        client = _session(unsigned).client("s3", endpoint_url=endpoint, region_name=region, config=config)
    except ValueError as error:
        raise InputError(f"The settings for S3 can't be used: {error}") from None
    client.meta.events.register_first("needs-retry.s3", _RetryPolicy())
    if pays:
        client.meta.events.register("before-sign.s3", _offer_to_pay)
    for operation in ("PutObject", "UploadPart"):
        client.meta.events.register(f"before-call.s3.{operation}", _add_checksum)
    return client


def _etag(item: dict[str, Any]) -> str:
    """Return the etag from a listing's entry, or from an object's head."""
    restored = "expiry-date" in item.get("Restore", "")
    archived = item.get("StorageClass") in _ARCHIVES or "ArchiveStatus" in item
    return Archived(item["ETag"]) if archived and not restored else item["ETag"]


def _without_markers(items: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Leave out the empty objects that stand for folders.

    An empty object with keys below it is a folder too. Keys ascend, so it is held back until those would have
    come.
    """
    waiting = list[dict[str, Any]]()
    for item in items:
        key = item["Key"]
        yield from (empty for empty in waiting if key >= empty["Key"] + "0")  # 0 follows /
        waiting = [empty for empty in waiting if key < empty["Key"] + "/"]
        if item["Size"] and not key.endswith("/"):
            yield item
        elif not key.endswith(_FOLDER_MARKS):
            waiting.append(item)
    yield from waiting


def _message(location: Location, error: Exception) -> str:
    """Return an error's message. boto3 quotes its endpoint, which a configuration file may give with a password."""
    return without_credentials(f"{location}: {error}")


@contextmanager
def _as_os_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        code = error.response["Error"].get("Code")
        if code in ("ExpiredToken", "ExpiredTokenException"):
            raise OSError(f"{location}: the AWS session has expired. Log in again") from None
        by_code = {"InvalidObjectState": Frozen, "NoSuchBucket": OSError, "400": _Unexplained}
        is_busy = is_transient(status) or code in _BUSY_CODES
        kind = Outage if is_busy else by_code.get(code) or _ERRORS.get(status, OSError)
        raise kind(_message(location, error)) from None
    except CredentialRetrievalError as error:
        # A container's endpoint is a service like any other, and so is the one that refreshes a machine's role.
        is_service = error.kwargs["provider"] in ("container-role", "iam-role")
        raise (Outage if is_service else OSError)(_message(location, error)) from None
    except NoConnection as error:
        raise Unreachable(_message(location, error)) from None
    except (HTTPClientError, IncompleteReadError) as error:
        raise Outage(_message(location, error)) from None
    except BotoCoreError as error:
        raise OSError(_message(location, error)) from None


@dataclass(frozen=True, slots=True)
class S3Path(Location):
    """A location on S3. The driver's endpoint, region and choice to sign travel with it, and credentials never do."""

    endpoint: str | None
    region: str | None
    unsigned: bool = False
    pays: bool = False  # for requests, as a Requester Pays bucket demands

    @classmethod
    def parse(cls, address: str) -> Self:
        variable = next(filter(os.environ.get, _ENDPOINTS), "")
        endpoint = os.environ.get(variable)
        if endpoint and not endpoint.lower().startswith(("http://", "https://")):
            raise InputError(f"{variable} must start with https:// or http://, as in https://{endpoint}.")
        return cls(
            "s3://" + address.removeprefix("s3://").rstrip("/"),
            endpoint and without_credentials(endpoint),  # requests are signed, so boto3 never sends those
            os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
            is_unsigned(),
            is_set(PAYER_VARIABLE),
        )

    def at(self, address: str) -> Self:
        return replace(self, address=address)

    @property
    def _s3(self) -> Any:
        return _client(self.endpoint, self.region, self.unsigned, self.pays)

    @property
    def _object(self) -> dict[str, str]:
        bucket, _, key = self.address.removeprefix("s3://").partition("/")
        if bucket.endswith(_DIRECTORY_BUCKETS):
            raise InputError(
                f"{bucket} is a directory bucket, which can't list its objects in order. Use a general purpose bucket."
            )
        return {"Bucket": bucket, "Key": key}

    def read_version(self, etag: str, part: range | None = None) -> bytes:
        try:
            return self.read(part, IfMatch=str(etag))
        except FileExistsError:
            raise SourceChanged(self) from None

    def read(self, part: range | None = None, **conditions: str) -> bytes:
        request = (
            self._object | conditions | ({"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {})
        )
        with _as_os_errors(self):
            for _ in range(_BODY_TRIES - 1):
                body = self._s3.get_object(**request)["Body"]
                with suppress(BotoCoreError):
                    return body.read()
            return self._s3.get_object(**request)["Body"].read()

    def write(self, data: bytes | IO[bytes], mode: int = USUAL_MODE) -> None:
        self.require_lease()
        with _as_os_errors(self):
            self._s3.upload_fileobj(stream_of(data), **self._object)

    def _create_atomically(self, data: bytes) -> None:
        self.require_lease()
        with _as_os_errors(self):
            self._s3.put_object(Body=data, IfNoneMatch="*", **self._object)

    def remove(self) -> None:
        self.require_lease()
        with _as_os_errors(self):
            self._s3.delete_object(**self._object)

    def move(self, target: Self) -> None:
        self.require_lease()
        with _as_os_errors(self):
            self._s3.copy_object(CopySource=self._object, **target._object)
        self.remove()

    def file(self) -> File | None:
        if not self._object["Key"]:
            return None
        try:
            with _as_os_errors(self):
                head = self._s3.head_object(**self._object)
        except FileNotFoundError:
            return None
        except (Denied, _Unexplained):
            return self._from_a_listing()
        is_folder = not head["ContentLength"] and (
            "directory" in head.get("ContentType", "") or self._has_keys_below()
        )
        return None if is_folder else File(self, head["ContentLength"], _etag(head))

    def _first(self, prefix: str) -> list[dict[str, Any]]:
        with _as_os_errors(self):
            return self._s3.list_objects_v2(Bucket=self._object["Bucket"], Prefix=prefix, MaxKeys=1).get(
                "Contents", []
            )

    def _has_keys_below(self) -> bool:
        with suppress(Denied):
            return bool(self._first(self._object["Key"] + "/"))
        return False

    def _from_a_listing(self) -> File | None:
        """Look the file up in a listing.

        S3 denies that a key is missing to whoever may not list it, and a policy for `team/*` doesn't cover
        `team`.
        """
        key = self._object["Key"]
        try:
            items = [item for item in self._first(key) if item["Key"] == key]
        except Denied:
            self._first(key + "/")
            return None
        if not items or (not items[0]["Size"] and self._has_keys_below()):
            return None
        return File(self, items[0]["Size"], _etag(items[0]))

    def listing(self) -> Iterator[Listed]:
        key = self._object["Key"]
        return self._list(key and key + "/")

    def children(self) -> Iterator[File]:
        key = self._object["Key"]
        with suppress(Denied):  # the right to read doesn't include the right to list
            listing = self._list(key and key + "/", Delimiter="/")
            yield from (File(self.at(address), size, etag) for address, size, etag in listing)

    def _list(self, prefix: str, **options: str) -> Iterator[Listed]:
        bucket = self._object["Bucket"]
        with _as_os_errors(self):
            pages = self._s3.get_paginator("list_objects_v2").paginate(
                Bucket=bucket, Prefix=prefix, **options
            )
            for item in _without_markers(
                itertools.chain.from_iterable(page.get("Contents", []) for page in pages)
            ):
                yield f"s3://{bucket}/{item['Key']}", item["Size"], _etag(item)

    def among(self, addresses: Sequence[str]) -> dict[str, File] | None:
        """List a thousand objects with each request, from just before the first address that is still open."""
        bucket, folder = self._object["Bucket"], self._object["Key"]
        root = f"s3://{bucket}/"
        wanted = set(addresses)
        files: dict[str, File] = {}
        after = ""
        with suppress(Denied), _as_os_errors(self):  # the right to read doesn't include the right to list
            while (first := bisect.bisect_right(addresses, root + after)) < len(addresses):
                page = self._s3.list_objects_v2(
                    Bucket=bucket,
                    Prefix=folder and folder + "/",
                    StartAfter=max(after, addresses[first].removeprefix(root)[:-1]),
                )
                for item in page.get("Contents", []):
                    after = item["Key"]
                    if (address := root + after) in wanted:
                        location = self.at(address)
                        file = File(location, item["Size"], _etag(item)) if item["Size"] else location.file()
                        if file:
                            files[address] = file
                if not page["IsTruncated"]:
                    break
            return files
        return None

    def _starting_with(self, start: str) -> Iterator[Listed]:
        return self._list(self.at(start)._object["Key"])
