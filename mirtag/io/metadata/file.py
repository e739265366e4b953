"""Access to all tag containers of one file through format-independent field names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mirtag.core.files import PathLike, check_regular_file
from mirtag.errors import FileError
from mirtag.io.audio.decoding import probe_file
from mirtag.io.metadata.container import Container, Layout, ReadOnlyContainer
from mirtag.io.metadata.id3 import MPEGLayout, read_leading_tags
from mirtag.io.metadata.mp4 import MP4Layout
from mirtag.io.metadata.riff import RIFFLayout
from mirtag.io.metadata.trailing import read_trailing_tags
from mirtag.io.metadata.vorbis import FLACLayout, OggLayout


class TaggedFile:
    """The tag containers of the file at `path`. As in players, the first container that has a field takes precedence.

    Attributes
    ----------
    layout
        How the file is written back; None for read-only formats.
    writable
        The containers that receive new values.
    trailing
        The APEv2 and ID3v1 tags.
    containers
        All containers, the writable ones first.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        size = check_regular_file(path).st_size
        with self.translate_errors(), open(path, "rb") as file:
            self.layout, secondary = self._read_layout(file, size)
            self.trailing = read_trailing_tags(file, size)
        self.writable: list[Container] = []
        if self.layout:
            self.writable = self.layout.writable
            secondary += self.layout.read_only
        secondary += self.trailing
        self.containers = self.writable + [container for container in secondary if container not in self.writable]

    def get(self, field: str) -> list[str]:
        """Return the values of a `field` such as "genre", both labels and predictions; empty if it has none."""
        with self.translate_errors():
            return next(filter(None, (container.get_field_values(field) for container in self.containers)), [])

    def write_copy(self, source: Path, target: Path) -> None:
        """Copy the file at `source` to `target`, with the tags as they now are in memory."""
        assert self.layout
        trailing_patches = [patch for tag in self.trailing for patch in tag.get_patches()]
        with self.translate_errors():
            self.layout.write_copy(source, target, trailing_patches)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the I/O and parser errors of the `with` block as a `FileError` that names this file."""
        from mutagen import MutagenError

        try:
            yield
        except OSError as error:
            raise FileError(self.path, error) from error
        except (ValueError, TypeError, IndexError, EOFError, MutagenError) as error:
            raise FileError(self.path, f"its tags cannot be parsed ({error})") from error

    def _read_layout(self, file: BinaryIO, size: int) -> tuple[Layout | None, list[Container]]:
        """Return the layout and the containers outside it. The format is detected by content, not by extension.

        For a format that cannot be written, the layout is None and FFmpeg's metadata is added as a read-only container.
        """
        leading_tags = read_leading_tags(file)
        containers: list[Container] = [tag for tag, _ in leading_tags]
        start = file.seek(max((end for _, end in leading_tags), default=0))
        magic = file.read(12)
        if magic.startswith(b"fLaC"):
            return FLACLayout(file, start), containers
        if magic.startswith(b"OggS"):
            return OggLayout(file, start), containers
        if re.match(rb"RIFF....WAVE|FORM....AIF[FC]", magic, re.DOTALL):
            return RIFFLayout(file, start, size), containers
        if magic[4:8] in (b"ftyp", b"moov", b"mdat"):
            return MP4Layout(file, start, size), containers
        if re.match(rb"\xff[\xe0-\xff]", magic):
            return MPEGLayout(leading_tags), containers
        format_name, metadata = probe_file(self.path)
        if format_name in ("mp3", "aac"):
            return MPEGLayout(leading_tags), containers
        items = [(name, value.encode(errors="replace")) for name, value in metadata.items()]
        return None, [*containers, ReadOnlyContainer(items)]
