"""Names for patients that don't say who they are.

There are two steps. Reading a scan hashes its patient's id, in the same way in every run, so that embeddings from
different runs agree. A guess at an id can be checked against that hash. So before it reaches scores, a report or a
history, it is hashed again with the model's secret. `embed` has no model, so it seals the hash with a key that stays on
the user's machine. Whoever has that key unseals it on reading, and to anyone else it is just a name.
"""

import functools
import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from forte_ray.columns import PATIENT, VOLUME
from forte_ray.sources.formats.base import text_array
from forte_ray.storage.paths import LocalPath

_FIRST_STEP = re.compile("p-[0-9a-f]{16}")
_SECOND_STEP = re.compile("p-[0-9a-f]{20}")
_SEALED = re.compile("s-(?P<key>[0-9a-f]{8})(?P<hash>[0-9a-f]{16})")
_ROUNDS = range(4)  # of a Feistel network, which so many make as good as a random permutation


def patient_secret() -> str:
    """Return the user's own secret, which the first step uses, or an empty string."""
    return os.environ.get("FORTE_RAY_PATIENT_SECRET", "")


def has_secret(patient: str | None) -> bool:
    """Return whether a patient's name was made with a secret that is not at hand."""
    sealed = _SEALED.fullmatch(patient or "")
    return bool(patient and _SECOND_STEP.fullmatch(patient)) or bool(
        sealed and sealed["key"] != _keyed(sealing_key(), "name")
    )


def new_secret() -> str:
    return secrets.token_hex(32)


@functools.lru_cache(4096)
def pseudonym(who: str, secret: str) -> str:
    """Return the first step's hash of a patient's id. It is a slow one, since it may have no secret."""
    salt = b"forte-ray patient " + os.fsencode(secret)
    digest = hashlib.scrypt(who.encode(errors="backslashreplace"), salt=salt, n=4096, r=8, p=1, dklen=8)
    return f"p-{digest.hex()}"


def sealing_key(create: bool = False) -> str:
    """Return the key in the user's configuration folder, or an empty string. One that can't be saved serves once."""
    file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "forte-ray", "patient-key")
    if create:
        with suppress(OSError):
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            LocalPath(str(file)).create(new_secret().encode())
            file.chmod(0o600)
    with suppress(OSError):
        return file.read_text().strip()
    return new_secret() if create else ""


def _keyed(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:8]


def _permuted(digits: str, key: str, rounds: Iterable[int]) -> str:
    """Return 16 hexadecimal digits for 16 others. The rounds in the other order undo it."""
    left, right = digits[:8], digits[8:]
    for number in rounds:
        left, right = right, f"{int(left, 16) ^ int(_keyed(key, f'{number} {right}'), 16):08x}"
    return right + left


def _renamed(table: pa.Table, name_of: Callable[[str | None, bool], str | None]) -> pa.Table:
    """Return the table with other names for its patients. ``name_of`` is also told whether the row is of a scan."""
    if PATIENT not in table.column_names:
        return table
    patients = text_array(table[PATIENT].combine_chunks()).to_pylist()
    volumes = table[VOLUME].to_pylist() if VOLUME in table.column_names else [None] * len(table)
    rows = [(patient, volume is not None) for patient, volume in zip(patients, volumes, strict=True)]
    names = {row: name_of(*row) for row in set(rows)}
    if all(name == patient for (patient, _), name in names.items()):
        return table
    column = pa.array([names[row] for row in rows], pa.string())
    return table.set_column(table.schema.get_field_index(PATIENT), PATIENT, column)


@dataclass(frozen=True)
class Sealing:
    key: str = field(repr=False)

    def __call__(self, table: pa.Table) -> pa.Table:
        return _renamed(table, self._name)

    def _name(self, patient: str | None, of_scan: bool) -> str | None:
        if not (of_scan and patient and _FIRST_STEP.fullmatch(patient)):
            return patient
        return f"s-{_keyed(self.key, 'name')}{_permuted(patient[2:], self.key, _ROUNDS)}"


@dataclass(frozen=True)
class Pseudonyms:
    """The second step. Taking it twice changes nothing."""

    secret: str = field(repr=False)  # if it is empty, all names stay as they are
    hides_column: bool = False  # a table's own column of patients is replaced too
    # With a secret of the user's, the first step is enough, and its names are the same for every model.
    has_users_secret: bool = field(default_factory=lambda: bool(patient_secret()))
    sealing_key: str = field(default_factory=sealing_key, repr=False)

    def __call__(self, table: pa.Table) -> pa.Table:
        """Return the table with pseudonyms in its column of patients. Labels from scans' paths stay."""
        return _renamed(table, self._name)

    def _name(self, patient: str | None, of_scan: bool) -> str | None:
        if (sealed := _SEALED.fullmatch(patient or "")) and sealed["key"] == _keyed(self.sealing_key, "name"):
            patient = f"p-{_permuted(sealed['hash'], self.sealing_key, reversed(_ROUNDS))}"
        if not self.secret or patient is None or _SECOND_STEP.fullmatch(patient):
            return patient
        is_hash = bool(_FIRST_STEP.fullmatch(patient))
        if is_hash and self.has_users_secret:
            return patient
        if not is_hash and (of_scan or not self.hides_column):
            return patient
        return f"p-{hmac.new(self.secret.encode(), patient.encode(), 'sha256').hexdigest()[:20]}"
