"""A DICOMDIR, which lists a medium's patients, studies, series and files."""

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_NEXT, _LOWER = "OffsetOfTheNextDirectoryRecord", "OffsetOfReferencedLowerLevelDirectoryEntity"


class _Node(NamedTuple):
    record: Any
    children: list["_Node"]


def with_only(data: bytes, is_exported: Callable[[str], bool]) -> bytes:
    """Return a DICOMDIR with only the exported files, and without the patients, studies and series that have none."""
    import pydicom

    directory = pydicom.dcmread(io.BytesIO(data))
    by_offset = {record.seq_item_tell: record for record in directory.DirectoryRecordSequence}

    def staying(offset: int) -> Iterator[_Node]:
        while offset:
            record = by_offset.pop(offset)  # so a loop in a damaged file is an error
            children, name = list(staying(record[_LOWER].value)), record.get("ReferencedFileID")
            if is_exported(name if isinstance(name, str) else "/".join(name)) if name else children:
                yield _Node(record, children)
            offset = record[_NEXT].value

    def in_order(nodes: list[_Node]) -> Iterator[Any]:
        for node in nodes:
            yield node.record
            yield from in_order(node.children)

    def written() -> bytes:
        directory.save_as(file := io.BytesIO())
        return file.getvalue()

    def linked(nodes: list[_Node]) -> list[int]:
        """Point each record at its neighbours, and return the records' own offsets."""
        own = [offsets[id(node.record)] for node in nodes]
        for node, following in zip(nodes, [*own[1:], 0], strict=False):
            node.record[_NEXT].value = following
            node.record[_LOWER].value = next(iter(linked(node.children)), 0)
        return own

    top = list(staying(directory.OffsetOfTheFirstDirectoryRecordOfTheRootDirectoryEntity))
    directory.DirectoryRecordSequence = records = list(in_order(top))
    # An offset has a fixed length, so a first writing shows where each record will be.
    placed = pydicom.dcmread(io.BytesIO(written())).DirectoryRecordSequence
    offsets = {id(record): again.seq_item_tell for record, again in zip(records, placed, strict=True)}
    ends = linked(top) or [0]
    directory.OffsetOfTheFirstDirectoryRecordOfTheRootDirectoryEntity = ends[0]
    directory.OffsetOfTheLastDirectoryRecordOfTheRootDirectoryEntity = ends[-1]
    return written()
