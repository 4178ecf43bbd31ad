"""Turn an address, as users write it, into a location in its kind of storage."""

import os

from forte_ray.errors import InputError, without_credentials
from forte_ray.options.base import PathLike
from forte_ray.storage.paths import LocalPath, Location


def locate(path: PathLike) -> Location:
    """Return the location that a local path or an ``s3://`` address names. Raises ``InputError`` for any other."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be text or a Path, not {path!r:.60}.")
    text = os.fsdecode(path)
    if not text:
        raise InputError("A path is empty. Give a local path or an s3:// address.")
    if "\0" in text:
        raise InputError("A path holds a null character. Give a local path or an s3:// address.")
    if "://" in text and without_credentials(text) != text:
        raise InputError(
            f"The address {text} was given with a user or a password. Leave those out. For S3, set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if text.startswith("s3://"):
        from forte_ray.storage.s3 import S3Path  # boto3 is slow to import

        return S3Path.parse(text)
    if text.startswith("pipe:"):
        raise InputError(
            "A pipe: address would run a shell command. Give the shards' paths or s3:// addresses."
        )
    if "://" in text:
        raise InputError(f"{text} is neither a local path nor an s3:// address.")
    return LocalPath(os.path.abspath(os.path.expanduser(text)))
