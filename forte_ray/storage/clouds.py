"""Google Cloud Storage and Azure Blob Storage, through obstore.

S3 stays with boto3. obstore doesn't tell an archived object in a listing, and can't list a key with an empty part.
"""

import datetime
import functools
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Self

from obstore import exceptions
from obstore.store import AzureStore, GCSStore

from forte_ray.errors import InputError, SourceChanged, first_line
from forte_ray.storage.paths import (
    USUAL_MODE,
    Denied,
    File,
    Frozen,
    Listed,
    Location,
    NoCredentials,
    Outage,
    Unreachable,
    is_transient,
    is_unsigned,
    once_for_each_process,
    stream_of,
)

_PAGE = 1000  # objects
_RETRIES: Any = {"max_retries": 4, "retry_timeout": datetime.timedelta(minutes=2)}
_STATUS = re.compile(r"status code: (\d{3})")
_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}$")
_QUERY = re.compile(r"\?\S+")  # of an address in a message. It may hold a signature.
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_AZURE_SCOPE = "https://storage.azure.com/.default"
_AZURE_SECRETS = re.compile(r"AZURE_STORAGE_(\w+_KEY|SAS_TOKEN|TOKEN|USE_EMULATOR)")  # obstore reads these


@contextmanager
def _as_os_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        whole = str(error)
        message = f"{location}: {_QUERY.sub('', first_line(error))}"
        status = int(match[1]) if (match := _STATUS.search(whole)) else None
        if re.search(r"NoSuchBucket|ContainerNotFound", whole):
            raise OSError(f"{location}: there is no such bucket or container") from None
        if isinstance(error, exceptions.AlreadyExistsError | exceptions.PreconditionError):
            raise (Frozen if "BlobArchived" in whole else FileExistsError)(message) from None
        if isinstance(error, exceptions.NotFoundError | FileNotFoundError):
            raise FileNotFoundError(message) from None
        if status in (401, 403):
            raise Denied(message) from None
        if status is None and "kind: Connect" in whole:
            raise Unreachable(message) from None
        is_outage = is_transient(status) if status else "HTTP error" in whole or "Outage" in whole
        raise (Outage if is_outage else OSError)(message) from None


def _etag(about: Any) -> str:
    """Azure puts quotes around an etag in a header, and none in a listing."""
    return about["e_tag"].strip('"')


@dataclass(frozen=True, slots=True)
class CloudPath(Location):
    """The driver's endpoint, account and choice to sign travel with a location, and credentials never do."""

    endpoint: str | None
    account: str | None
    unsigned: bool

    @abstractmethod
    def _connect(self) -> Any:
        """Return the store of the bucket that this address names."""

    def at(self, address: str) -> Self:
        return replace(self, address=address)

    @property
    def _bucket(self) -> Self:
        return replace(self, address="/".join(self.address.split("/", 3)[:3]), fencing_token=None)

    @property
    def _key(self) -> str:
        return self.relative_to(self._bucket)

    @property
    def _options(self) -> dict[str, Any]:
        client = {"timeout": "10m", "read_timeout": "20s", "allow_http": bool(self.endpoint)}
        return {"client_options": client, "retry_config": _RETRIES, "skip_signature": self.unsigned}

    @contextmanager
    def _store(self) -> Iterator[Any]:
        with _as_os_errors(self):
            yield _connected(self._bucket)

    def read_version(self, etag: str, part: range | None = None) -> bytes:
        try:
            return self.read(part, if_match=f'"{etag}"')
        except FileExistsError:
            raise SourceChanged(self) from None

    def read(self, part: range | None = None, **conditions: str) -> bytes:
        options = {**conditions, **({"range": (part.start, part.stop)} if part else {})}
        with self._store() as store:
            return bytes(store.get(self._key, options=options).bytes())

    def write(self, data: bytes | IO[bytes], mode: int = USUAL_MODE) -> None:
        self.require_lease()
        with self._store() as store:
            store.put(self._key, stream_of(data), chunk_size=8 << 20)

    def _create_atomically(self, data: bytes) -> None:
        self.require_lease()
        with self._store() as store:
            store.put(self._key, data, mode="create")

    def remove(self) -> None:
        self.require_lease()
        with suppress(FileNotFoundError), self._store() as store:
            store.delete(self._key)

    def move(self, target: Self) -> None:
        self.require_lease()
        with self._store() as store:
            store.copy(self._key, target._key)
        self.remove()

    def file(self) -> File | None:
        if not self._key:
            return None
        try:
            with self._store() as store:
                about = store.head(self._key)
        except FileNotFoundError:
            return None
        is_folder = not about["size"] and next(self.listing(), None)
        return None if is_folder else File(self, about["size"], _etag(about))

    def listing(self) -> Iterator[Listed]:
        with self._store() as store:
            yield from self._files(
                about for page in store.list(self._key or None, chunk_size=_PAGE) for about in page
            )

    def children(self) -> Iterator[File]:
        with suppress(Denied), self._store() as store:  # the right to read doesn't include the right to list
            listing = self._files(store.list_with_delimiter(self._key or None)["objects"])
            yield from self._by_address(listing).values()

    def _files(self, objects: Iterable[Any]) -> Iterator[Listed]:
        """Leave out the empty objects that stand for folders. obstore takes the slash off their names."""
        root = self._bucket.address
        for about in objects:
            address = f"{root}/{about['path']}"
            is_plainly_a_file = about["size"] or _SUFFIX.search(address)  # many files of labels are empty
            if address != self.address and (is_plainly_a_file or self.at(address).file()):
                yield address, about["size"], _etag(about)

    def among(self, addresses: Sequence[str]) -> dict[str, File] | None:
        """List from just before the first address. That is given up where it finds too few of them to pay."""
        wanted, files = set(addresses), dict[str, File]()
        with suppress(Denied), self._store() as store:
            start = self.at(addresses[0])._key[:-1].rstrip("/.")
            for pages, page in enumerate(store.list(self._key or None, offset=start, chunk_size=_PAGE)):
                if pages > len(addresses) // 8:
                    return None
                files |= self._by_address(listed for listed in self._files(page) if listed[0] in wanted)
                if len(files) == len(wanted):
                    break
            return files
        return None


@once_for_each_process
def _connected(bucket: CloudPath) -> Any:
    return bucket._connect()


@dataclass(frozen=True, slots=True)
class GooglePath(CloudPath):
    @classmethod
    def parse(cls, address: str) -> Self:
        return cls(address.rstrip("/"), os.environ.get("STORAGE_EMULATOR_HOST"), None, is_unsigned())

    def _connect(self) -> GCSStore:
        options: Any = self._options | ({"base_url": self.endpoint} if self.endpoint else {})
        return GCSStore(self.name, credential_provider=None if self.unsigned else _google_tokens(), **options)


@functools.cache
def _google_tokens() -> Any:
    """Return a function that gives a token of the Application Default Credentials. obstore keeps it while it lasts."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
    from google.auth.transport.requests import Request

    try:
        credentials, _ = google.auth.default(_GOOGLE_SCOPES)
    except DefaultCredentialsError:
        raise NoCredentials("Google", "Run `gcloud auth application-default login`") from None

    def token() -> dict[str, Any]:
        try:
            credentials.refresh(Request())
        except GoogleAuthError as error:
            kind = Outage if isinstance(error, TransportError) or error.retryable else OSError
            raise kind(f"Google gave no token: {error.args[0]}") from None
        return {"token": credentials.token, "expires_at": credentials.expiry.replace(tzinfo=datetime.UTC)}

    return token


def _connection_string() -> dict[str, str]:
    pairs = (pair.partition("=") for pair in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    return {name.strip(): value for name, _, value in pairs}


@dataclass(frozen=True, slots=True)
class AzurePath(CloudPath):
    @classmethod
    def parse(cls, address: str) -> Self:
        stated = _connection_string()
        endpoint = stated.get("BlobEndpoint") or os.environ.get("AZURE_STORAGE_ENDPOINT")
        names = map(os.environ.get, ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"))
        from_endpoint = re.match(r"https://(\w+)\.blob\.", endpoint or "")
        if not (
            account := stated.get("AccountName")
            or next(filter(None, names), from_endpoint and from_endpoint[1])
        ):
            raise InputError(f"{address} names a container. Set AZURE_STORAGE_ACCOUNT_NAME to its account.")
        if not endpoint and "EndpointSuffix" in stated:
            endpoint = f"https://{account}.blob.{stated['EndpointSuffix']}"
        return cls(address.rstrip("/"), endpoint and _QUERY.sub("", endpoint), account, is_unsigned())

    def _connect(self) -> AzureStore:
        stated = _connection_string()
        given = {
            "endpoint": self.endpoint,
            "account_key": stated.get("AccountKey") or os.environ.get("AZURE_STORAGE_KEY"),
            "sas_key": stated.get("SharedAccessSignature"),
        }
        options: Any = self._options | {name: value for name, value in given.items() if value}
        has_secret = (
            given["account_key"] or given["sas_key"] or any(map(_AZURE_SECRETS.fullmatch, os.environ))
        )
        tokens = None if self.unsigned or has_secret else _azure_tokens()
        return AzureStore(self.name, account_name=self.account, credential_provider=tokens, **options)


@functools.cache
def _azure_tokens() -> Any:
    """Return a function that gives a token by Azure's default chain. obstore keeps it while it lasts."""
    from azure.core.exceptions import ClientAuthenticationError
    from azure.identity import DefaultAzureCredential

    credential = DefaultAzureCredential()

    def token() -> dict[str, Any]:
        text, expiry = credential.get_token(_AZURE_SCOPE)
        return {"token": text, "expires_at": datetime.datetime.fromtimestamp(expiry, datetime.UTC)}

    try:
        token()
    except ClientAuthenticationError:
        raise NoCredentials("Azure", "Run `az login`, or set AZURE_STORAGE_CONNECTION_STRING") from None
    return token
