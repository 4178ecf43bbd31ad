"""Turn an address, as users write it, into a location in its kind of storage."""

import os
import posixpath

from forte_ray.errors import InputError, without_credentials
from forte_ray.extras import require_extra
from forte_ray.options.base import PathLike
from forte_ray.storage.paths import LocalPath, Location

SCHEMES = ("s3://", "gs://", "az://", "hf://")
_ADVICE = f"Give a local path, or an address that starts with {', '.join(SCHEMES[:-1])} or {SCHEMES[-1]}."


def scheme_of(address: str) -> str:
    """Return the one of SCHEMES that an address starts with, or nothing."""
    return next(filter(address.startswith, SCHEMES), "")


def relative_path(address: str, folder: str) -> str | None:
    """Return the path that leads from a folder to an address, if both are on disk or in one bucket."""
    stores = {"/".join(one.split("/")[:3]) if scheme_of(one) else "" for one in (address, folder)}
    return posixpath.relpath(f"/{address}", f"/{folder}") if len(stores) == 1 else None


def locate(path: PathLike) -> Location:
    """Return the location that a local path or a store's address names. Raises ``InputError`` for any other."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be text or a Path, not {path!r:.60}.")
    text = os.fsdecode(path)
    if not text:
        raise InputError(f"A path is empty. {_ADVICE}")
    if "\0" in text:
        raise InputError(f"A path holds a null character. {_ADVICE}")
    if "://" in text and without_credentials(text) != text:
        raise InputError(
            f"The address {text} was given with a user or a password. Leave those out, and give credentials as for "
            "the store's own tools, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if scheme_of(text):
        return _in_store(text)
    if text.startswith("pipe:"):
        raise InputError(f"A pipe: address would run a shell command. {_ADVICE}")
    if "://" in text:
        raise InputError(f"{text.partition('?')[0]} is in no store that is read. {_ADVICE}")
    return LocalPath(os.path.abspath(os.path.expanduser(text)))


def _in_store(address: str) -> Location:
    """Each store's library is slow to import, or is an extra."""
    scheme = scheme_of(address)
    if scheme == "s3://":
        from forte_ray.storage.s3 import S3Path

        return S3Path.parse(address)
    if scheme == "hf://":
        from forte_ray.storage.hub import HubPath

        return HubPath.parse(address)
    if "sig=" in address.partition("?")[2]:
        raise InputError(
            "An address was given with a signature. Leave that out, and set AZURE_STORAGE_SAS_TOKEN."
        )
    require_extra("gcs" if scheme == "gs://" else "azure")
    from forte_ray.storage.clouds import AzurePath, GooglePath

    return (GooglePath if scheme == "gs://" else AzurePath).parse(address)
