"""An empty file for each segment of the embedded log, by which a deleted or shortened segment is noticed.

They lie outside the log's folder, which a careless clean-up empties. The writer locks a marker while its
segment is open, and then gives it the segment's size, which takes no space.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tapsplit_pipeline.log.frames import SEGMENT_SUFFIX
from tapsplit_protocol.disk import is_locked, lock


def marker_of(segment: Path) -> Path:
    return _markers(segment.parent) / segment.stem


def incomplete_segments(folder: Path) -> Iterator[tuple[Path, int]]:
    """Each that is missing or too short, with the size that it had. That is 0 if its writer was killed."""
    for marker in _markers(folder).glob("*"):
        segment = folder / f"{marker.name}{SEGMENT_SUFFIX}"
        # The writer of an open segment saves its records again. Whoever rightly deletes a segment
        # deletes its marker first, so the marker is looked at last.
        if _size(segment) < max(_size(marker), 0) and not is_locked(marker) and (size := _size(marker)) >= 0:
            yield segment, size


class OpenMarker:
    def __init__(self, segment: Path) -> None:
        self._path = marker_of(segment)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._file = self._path.open("xb", buffering=0)
        lock(self._file)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def close(self, size: int) -> None:
        with suppress(OSError):
            self._file.truncate(size)
        self._file.close()


def _markers(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}-segments")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return -1
