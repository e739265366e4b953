"""Demuxing without decoding: selecting the packets of time spans, and splitting a chained Ogg file into its links."""

import io
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from mirtag.core.files import PathLike
from mirtag.errors import FileError

_PRE_ROLL_SECONDS = 0.25  # decoders need the preceding packets
_MAX_DRIFT_SECONDS = 0.01
_MIN_GAP_SECONDS = 0.25
_MAX_SHORT_PACKET_SECONDS = 0.2


@dataclass
class PacketSpan:
    """The packets that overlap a time span or its pre-roll, and the time in seconds at which the last one ends."""

    packets: list[Any] = field(default_factory=list)
    end: float = 0.0


@dataclass
class PacketScan:
    """The result of one pass over a stream's packets."""

    spans: list[PacketSpan]
    duration: float = 0.0
    """In seconds, corrected by the timestamps where the container rounds packet durations."""
    nominal_duration: float = 0.0
    """The sum of the packets' declared durations, in seconds."""
    needs_trimming: bool = False
    """Whether the packets are too long, or their durations too coarse, for a span to end at a packet boundary."""


def scan_packets(container: Any, stream: Any, starts: list[float], seconds: float) -> PacketScan:
    """Measure `stream` in `container`, and collect the packets of `seconds` from each of the ascending `starts`."""
    tick = float(stream.time_base)
    bounds = [((start - _PRE_ROLL_SECONDS) / tick, (start + seconds) / tick) for start in starts]
    scan = PacketScan([PacketSpan() for _ in starts])
    first_index = end = nominal_end = 0
    for packet, position in _iter_positions(container, stream):
        duration = packet.duration or 0
        end = position + duration
        nominal_end += duration
        while first_index < len(bounds) and position >= bounds[first_index][1]:
            first_index += 1
        index = first_index
        while packet.size and index < len(bounds) and end > bounds[index][0]:  # a long packet can overlap two spans
            scan.spans[index].packets.append(packet)
            scan.spans[index].end = end * tick
            scan.needs_trimming |= end != nominal_end or duration * tick > _MAX_SHORT_PACKET_SECONDS
            index += 1
    scan.duration = end * tick
    scan.nominal_duration = nominal_end * tick
    return scan


def _iter_positions(container: Any, stream: Any) -> Iterator[tuple[Any, int]]:
    """Yield each packet with its position among the decoded samples, in units of the stream's time base.

    Matroska and ASF round durations to milliseconds, so their sum drifts and the timestamps must correct it.
    """
    tick = float(stream.time_base)
    codec = stream.codec_context
    has_rounded_durations = stream.time_base * codec.sample_rate > 1
    position = 0
    if codec.name in ("wmav1", "wmav2"):  # these decoders discard their first two frames
        codec.open(strict=False)
        position = -round(codec.delay / codec.sample_rate / tick)
    origin = None
    for packet in container.demux(stream):
        if has_rounded_durations and packet.pts is not None:
            expected_origin = packet.pts - position
            if origin is None or abs(expected_origin - origin) * tick > _MIN_GAP_SECONDS:
                origin = expected_origin  # a gap in the timestamps has no samples
            elif abs(expected_origin - origin) * tick > _MAX_DRIFT_SECONDS:
                position = packet.pts - origin
        yield packet, position
        position += packet.duration or 0


_OGG_FIRST_PAGE_PATTERN = re.compile(rb"OggS\0\x02\0{8}")  # version 0, start of a stream, position 0
_MAX_PAGE_BYTES = 65_307


def iter_ogg_chain_links(path: PathLike) -> Iterator[bytes]:
    """Yield the bytes of each link of the chained Ogg file at `path`; nothing for one link or another format.

    A chained Ogg file, such as a radio recording, is a concatenation of complete streams. FFmpeg stops at the first
    link with different codec parameters.
    """
    try:
        with open(path, "rb") as file:
            if file.read(4) != b"OggS":
                return
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                starts = _find_link_offsets(data)
                if len(starts) > 1:
                    for start, end in pairwise([*starts, len(data)]):
                        yield data[start:end]
    except OSError as error:
        raise FileError(path, error) from error


def _find_link_offsets(data: mmap.mmap) -> list[int]:
    """Return the byte offset of each link of a chained Ogg. Multiplexed streams on adjacent pages count as one link."""
    from mutagen import MutagenError
    from mutagen.ogg import OggPage

    starts = []
    previous_end = -1
    for match in _OGG_FIRST_PAGE_PATTERN.finditer(data):
        try:
            page = OggPage(io.BytesIO(data[match.start() : match.start() + _MAX_PAGE_BYTES]))
        except MutagenError:
            continue
        if match.start() != previous_end:
            starts.append(match.start())
        previous_end = match.start() + page.size
    return starts
