"""Data sets on the Hugging Face Hub, which are only read. Its client finds the token, and waits out rate limits."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, NoReturn, Self

import httpx2
from huggingface_hub import HfApi, HfUri, RepoFile, get_hf_file_metadata, hf_hub_url, parse_hf_uri
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

from forte_ray.errors import InputError, SourceChanged, first_line, without_credentials
from forte_ray.storage.paths import (
    USUAL_MODE,
    Denied,
    File,
    Listed,
    Location,
    Outage,
    Unreachable,
    is_transient,
)

_READ_SECONDS = 20
_ASKED_AT_ONCE = 500  # paths


@contextmanager
def _as_os_errors(location: Location) -> Iterator[None]:
    """The client's own messages may quote a signed address, so they are not passed on."""
    try:
        yield
    except EntryNotFoundError:
        raise FileNotFoundError(f"{location} is not there") from None
    except RevisionNotFoundError:
        raise OSError(f"{location}: the data set has no such revision") from None
    except RepositoryNotFoundError:
        raise Denied(
            f"{location}: there is no such data set, or it is private or gated. Accept its terms on the Hub, and "
            "run `hf auth login` or set HF_TOKEN"
        ) from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        kind = Outage if is_transient(status) else Denied if status in (401, 403) else OSError
        raise kind(f"{location}: the Hub answered {status} {error.response.reason_phrase}") from None
    except httpx2.TransportError as error:
        kind = Unreachable if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) else Outage
        raise kind(f"{location}: {first_line(error)}") from None


@dataclass(frozen=True, slots=True)
class HubPath(Location):
    """A file's etag is the hash of its content, so a commit that changes other files changes no source."""

    endpoint: str | None

    @classmethod
    def parse(cls, address: str) -> Self:
        endpoint = os.environ.get("HF_ENDPOINT")
        location = cls(address.rstrip("/"), endpoint and without_credentials(endpoint).rstrip("/"))
        if not location._uri:
            raise InputError(
                f"{address} is no data set. Give hf://datasets/OWNER/NAME, with any @REVISION and path."
            )
        return location

    def at(self, address: str) -> Self:
        return replace(self, address=address)

    @property
    def _uri(self) -> HfUri | None:
        """None above a data set's top folder."""
        with suppress(ValueError):
            return uri if (uri := parse_hf_uri(self.address.rstrip("/"))).type == "dataset" else None
        return None

    def _url(self, uri: HfUri) -> str:
        return hf_hub_url(
            uri.id, uri.path_in_repo, repo_type="dataset", revision=uri.revision, endpoint=self.endpoint
        )

    def read_version(self, etag: str, part: range | None = None) -> bytes:
        response = self._get(part)
        # A large file comes from another server, to which the Hub's own answer leads.
        linked = (answer.headers.get("X-Linked-Etag") for answer in (*response.history, response))
        if (
            next(filter(None, linked), response.headers.get("ETag", etag)).removeprefix("W/").strip('"')
            != etag
        ):
            raise SourceChanged(self)
        return self._content(response, part)

    def read(self, part: range | None = None) -> bytes:
        return self._content(self._get(part), part)

    def _get(self, part: range | None) -> httpx2.Response:
        if not (uri := self._uri):
            raise FileNotFoundError(f"{self} is not there")
        headers = build_hf_headers() | {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        with _as_os_errors(self):
            response = http_backoff(
                "GET", self._url(uri), headers=headers, follow_redirects=True, timeout=_READ_SECONDS
            )
            hf_raise_for_status(response)
        return response

    @staticmethod
    def _content(response: httpx2.Response, part: range | None) -> bytes:
        """A server may answer a request for a range with the whole file."""
        is_whole = response.status_code != httpx2.codes.PARTIAL_CONTENT
        return response.content[part.start : part.stop] if part and is_whole else response.content

    def write(self, data: bytes | IO[bytes], mode: int = USUAL_MODE) -> NoReturn:
        raise OSError("nothing is written to the Hugging Face Hub, so write elsewhere and run `hf upload`")

    def _create_atomically(self, data: bytes) -> None:
        self.write(data)

    def remove(self) -> None:
        self.write(b"")

    def file(self) -> File | None:
        if (uri := self._uri) and uri.path_in_repo:
            with suppress(FileNotFoundError), _as_os_errors(self):
                about = get_hf_file_metadata(
                    self._url(uri), timeout=_READ_SECONDS, endpoint=self.endpoint, retry_on_errors=True
                )
                return File(self, about.size or 0, about.etag or "")
        return None

    def listing(self) -> Iterator[Listed]:
        return self._tree(recursive=True)

    def children(self) -> Iterator[File]:
        return iter(self._by_address(self._tree(recursive=False)).values())

    def _tree(self, recursive: bool) -> Iterator[Listed]:
        if uri := self._uri:
            with suppress(FileNotFoundError), _as_os_errors(self):
                entries = HfApi(self.endpoint).list_repo_tree(
                    uri.id, uri.path_in_repo, recursive=recursive, revision=uri.revision, repo_type="dataset"
                )
                yield from self._files(uri, entries)

    def _files(self, uri: HfUri, entries: Any) -> Iterator[Listed]:
        for entry in entries:
            if isinstance(entry, RepoFile) and (
                name := entry.path.removeprefix(uri.path_in_repo).lstrip("/")
            ):
                yield (self / name).address, entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id

    def among(self, addresses: Sequence[str]) -> dict[str, File] | None:
        if not (uri := self._uri):
            return {}
        paths = [f"{uri.path_in_repo}/{self.at(address).name}".lstrip("/") for address in addresses]
        files: dict[str, File] = {}
        with _as_os_errors(self):
            for start in range(0, len(paths), _ASKED_AT_ONCE):
                entries = HfApi(self.endpoint).get_paths_info(
                    uri.id, paths[start : start + _ASKED_AT_ONCE], revision=uri.revision, repo_type="dataset"
                )
                files |= self._by_address(self._files(uri, entries))
        return files
