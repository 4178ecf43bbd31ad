"""S3 and S3-compatible storage, configured as for any boto3 program."""

import bisect
import functools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as NoConnection
from fsspec.utils import glob_translate

from forte_ray.storage.paths import Denied, File, Listed, Location, Outage, Unreachable, stream_of

# 409 and 412 are how a conditional write loses.
_ERRORS = {403: Denied, 404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}
_BODY_TRIES = 3  # boto3 tries a request again, but not an answer that breaks off


@functools.cache
def _client(endpoint: str | None, region: str | None) -> Any:
    config = Config(
        retries={"mode": "standard", "max_attempts": 4},
        max_pool_connections=32,
        connect_timeout=10,
        # Many S3-compatible servers reject the checksums that boto3 would otherwise add.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=config)


@contextmanager
def _as_os_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        status, code = (
            error.response["ResponseMetadata"]["HTTPStatusCode"],
            error.response["Error"].get("Code"),
        )
        passing = (status >= 500 and status not in (501, 507)) or status == 429 or code == "RequestTimeout"
        kind = Outage if passing else OSError if code == "NoSuchBucket" else _ERRORS.get(status, OSError)
        raise kind(f"{location}: {error}") from error
    except NoConnection as error:
        raise Unreachable(f"{location}: {error}") from error
    except (HTTPClientError, IncompleteReadError) as error:
        raise Outage(f"{location}: {error}") from error
    except BotoCoreError as error:
        raise OSError(f"{location}: {error}") from error


@dataclass(frozen=True, slots=True)
class S3Path(Location):
    """The driver's endpoint and region travel with the path. Credentials never do."""

    endpoint: str | None
    region: str | None

    @classmethod
    def parse(cls, address: str) -> Self:
        return cls(
            "s3://" + address.removeprefix("s3://").rstrip("/"),
            os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
            os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        )

    def at(self, address: str) -> Self:
        return replace(self, address=address)

    @property
    def _s3(self) -> Any:
        return _client(self.endpoint, self.region)

    @property
    def _object(self) -> dict[str, str]:
        bucket, _, key = self.address.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    def read(self, part: range | None = None) -> bytes:
        request = self._object | ({"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {})
        with _as_os_errors(self):
            for _ in range(_BODY_TRIES - 1):
                body = self._s3.get_object(**request)["Body"]
                with suppress(BotoCoreError):
                    return body.read()
            return self._s3.get_object(**request)["Body"].read()

    def write(self, data: bytes | IO[bytes]) -> None:
        self.require_claim()
        with _as_os_errors(self):
            self._s3.upload_fileobj(stream_of(data), **self._object)

    def create(self, data: bytes) -> None:
        self.require_claim()
        with _as_os_errors(self):
            self._s3.put_object(Body=data, IfNoneMatch="*", **self._object)

    def remove(self) -> None:
        self.require_claim()
        with _as_os_errors(self):
            self._s3.delete_object(**self._object)

    def move(self, target: Self) -> None:
        self.require_claim()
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
        return File(self, head["ContentLength"], head["ETag"])

    def listing(self) -> Iterator[Listed]:
        key = self._object["Key"]
        return self._list(key and key + "/")

    def _list(self, prefix: str) -> Iterator[Listed]:
        bucket = self._object["Bucket"]
        with _as_os_errors(self):
            for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):  # consoles make empty objects to stand for folders
                        yield f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"]

    def among(self, addresses: Sequence[str]) -> dict[str, File] | None:
        """A request lists a thousand objects, from just before the first address that is still open."""
        bucket, folder = self._object["Bucket"], self._object["Key"]
        root, wanted, found, after = f"s3://{bucket}/", set(addresses), {}, ""
        with suppress(Denied), _as_os_errors(self):  # the right to read doesn't include the right to list
            while (first := bisect.bisect_right(addresses, root + after)) < len(addresses):
                page = self._s3.list_objects_v2(
                    Bucket=bucket,
                    Prefix=folder and folder + "/",
                    StartAfter=max(after, addresses[first].removeprefix(root)[:-1]),
                )
                for item in page.get("Contents", []):
                    if (address := root + (after := item["Key"])) in wanted:
                        found[address] = File(self.at(address), item["Size"], item["ETag"])
                if not page["IsTruncated"]:
                    break
            return found
        return None

    def matches(self) -> Iterator[tuple[Location, File]]:
        pattern = re.compile(glob_translate(self.address))
        for address, size, stamp in self._list(re.split(r"[*?\[]", self._object["Key"])[0]):
            match = self.at(address)
            file = File(match, size, stamp)
            while match.address.count("/") > 2 and not pattern.match(match.address):
                match = match.parent
            if pattern.match(match.address):
                yield match, file
