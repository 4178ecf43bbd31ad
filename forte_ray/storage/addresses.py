"""From an address as users write it to its kind of storage."""

import os

from forte_ray.errors import InputError
from forte_ray.storage.paths import LocalPath, Location, PathLike

UNSIGNED_VARIABLE = "AWS_NO_SIGN_REQUEST"


def locate(path: PathLike) -> Location:
    """The location that a user means by a local path or an ``s3://`` address."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be text or a Path, not {path!r:.60}.")
    text = os.fsdecode(path)
    if not text:
        raise InputError("A path is empty. Give a local path or an s3:// address.")
    if "\0" in text:
        raise InputError("A path holds a null character. Give a local path or an s3:// address.")
    if text.startswith("s3://"):
        from forte_ray.storage.s3 import S3Path  # boto3 is slow to import

        return S3Path.parse(text)
    if text.startswith("pipe:"):
        raise InputError(f"{text} would run a shell command. Give the shards' paths or s3:// addresses.")
    if "://" in text:
        raise InputError(f"{text} is neither a local path nor an s3:// address.")
    return LocalPath(os.path.abspath(os.path.expanduser(text)))
