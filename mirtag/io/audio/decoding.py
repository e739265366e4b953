"""Decoding of audio files to mono float32 samples with FFmpeg's libraries, and with libsndfile as a fallback."""

import io
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mirtag.core.arrays import concatenate_blocks, iter_chunks
from mirtag.core.files import PathLike, check_regular_file
from mirtag.errors import DataError, FileError, require
from mirtag.io.audio.demuxing import PacketScan, iter_ogg_chain_links, scan_packets

MAX_HOURS = 12
MAX_CHANNELS = 64
MIN_RATE = 2_000
MAX_RATE = 768_000
_BLOCK_SIZE = 1 << 17
_ANTIPHASE_CORRELATION = -0.5  # far below the correlation of the channels of any wide stereo mix

# Playlist formats are excluded, because FFmpeg would follow their references to other files and hosts.
_ALLOWED_FORMATS = "aac,ac3,aiff,ape,asf,au,caf,dsf,eac3,flac,matroska,mov,mp3,mpc,mpc8,ogg,tak,tta,w64,wav,wv"
_OPEN_OPTIONS = {"format_whitelist": _ALLOWED_FORMATS, "protocol_whitelist": "file"}

Block = tuple[np.ndarray, int]
"""Samples (channels × time) at full scale ±1, and their sample rate."""


class ProbeResult(NamedTuple):
    """A file's container format and metadata, as FFmpeg reads them."""

    format_name: str
    metadata: dict[str, str]
    """Keyed by FFmpeg's field names, in lower case."""


def decode_audio(path: PathLike, sample_rate: int) -> np.ndarray:
    """Decode the file at `path` to mono samples at `sample_rate`. A truncated file is decoded up to its end."""
    return decode_at_rates(path, [sample_rate])[sample_rate]


def decode_at_rates(path: PathLike, sample_rates: Collection[int]) -> dict[int, np.ndarray]:
    """Decode the file at `path` once, and return its mono samples at each of `sample_rates`."""
    import av

    for sample_rate in sample_rates:
        _check_sample_rate(sample_rate)
    check_regular_file(path)
    try:
        try:
            return _convert_blocks(_iter_ffmpeg_blocks(path), sample_rates)
        except av.FFmpegError as ffmpeg_error:
            return _convert_blocks(_iter_sndfile_blocks(path, ffmpeg_error), sample_rates)
    except (DataError, OSError) as error:  # a long recording can fill the temporary directory
        raise FileError(path, error) from error


def read_header_duration(path: PathLike) -> float:
    """Return the duration in seconds that FFmpeg reads or estimates from the header of the file at `path`.

    It is 0 if the header has none, the file is a chained Ogg, or FFmpeg cannot open it.
    """
    import av

    check_regular_file(path)
    with suppress(av.FFmpegError), _open_stream(path) as (container, _):
        if not next(iter_ogg_chain_links(path), None):
            return (container.duration or 0) / av.time_base
    return 0


def decode_spans(
    path: PathLike, sample_rates: Collection[int], starts: list[float], seconds: float
) -> tuple[list[dict[int, np.ndarray]], PacketScan]:
    """Decode `seconds` of the file at `path` from each of `starts`, at each of `sample_rates`, and scan its packets.

    The packets in between are not decoded. That is nearly as fast as seeking, and exact even in MP3s.
    The list is empty if the file is corrupt, ends before a span or is longer than `MAX_HOURS`.
    """
    import av

    try:
        with _open_stream(path) as (container, stream):
            stream.codec_context.thread_count = 1
            scan = scan_packets(container, stream, starts, seconds)
            if scan.duration > MAX_HOURS * 3600 or not all(span.packets for span in scan.spans):
                return [], scan
            decoded_spans = []
            for start, span in zip(starts, scan.spans, strict=True):
                stream.codec_context.flush_buffers()
                samples_by_rate = _convert_blocks(_merge_frames(_decode_packets(span.packets)), sample_rates)
                for sample_rate, samples in samples_by_rate.items():
                    sample_count = round(seconds * sample_rate)
                    end = len(samples)
                    if scan.needs_trimming:
                        end -= max(0, round((span.end - start - seconds) * sample_rate))
                        if end < sample_count:
                            return [], scan
                    samples_by_rate[sample_rate] = samples[:end][-sample_count:]
                decoded_spans.append(samples_by_rate)
            return decoded_spans, scan
    except (av.FFmpegError, DataError):
        return [], PacketScan([])


def scan_file(path: PathLike, starts: list[float], seconds: float) -> PacketScan:
    """Scan the packets of the file at `path` as `decode_spans` does for `starts` and `seconds`, without decoding."""
    import av

    with suppress(av.FFmpegError), _open_stream(path) as (container, stream):
        return scan_packets(container, stream, starts, seconds)
    return PacketScan([])


def convert_samples(samples: np.ndarray, rate: int, sample_rate: int) -> np.ndarray:
    """Downmix `samples` and resample them from `rate` to `sample_rate`, as `decode_audio` does with a file.

    `samples` is mono, or two-dimensional with the channels along the shorter axis.
    """
    _check_sample_rate(sample_rate)
    samples = np.asarray(samples)
    if samples.ndim not in (1, 2) or not samples.size or samples.dtype.kind not in "fiu":
        raise DataError(f"samples must be numbers, mono or channels × time; got {samples.dtype} {samples.shape}")
    channels = np.atleast_2d(samples)
    if channels.shape[0] > channels.shape[1]:
        channels = channels.T
    starts = range(0, channels.shape[1], _BLOCK_SIZE)
    blocks = ((_convert_to_float(channels[:, start : start + _BLOCK_SIZE]), rate) for start in starts)
    return _convert_blocks(blocks, [sample_rate])[sample_rate]


def probe_file(path: PathLike) -> ProbeResult:
    """Return the format and metadata of the file at `path`; both are empty if FFmpeg cannot open it."""
    import av

    with suppress(av.FFmpegError), _open_stream(path) as (container, stream):
        metadata = {**stream.metadata, **container.metadata}
        return ProbeResult(container.format.name, {name.lower(): value for name, value in metadata.items()})
    return ProbeResult("", {})


def compute_audio_hash(path: PathLike, max_packets: int | None = None) -> str:
    """Hash the encoded audio of the file at `path`, or only each stream's first `max_packets`, without decoding.

    Editing the file's tags does not change the hash. If FFmpeg cannot read the file, libsndfile's samples are hashed,
    or else the file's bytes.
    """
    import av

    check_regular_file(path)
    hasher = xxhash.xxh3_128()
    try:
        for container, stream in _iter_streams(path):
            codec = stream.codec_context
            hasher.update(f"{codec.name} {codec.sample_rate} {codec.channels}".encode())
            for packet in islice(container.demux(stream), max_packets):
                hasher.update(packet)
    except av.FFmpegError:
        hasher.reset()
        try:
            for channels, rate in _iter_sndfile_blocks(path, None):
                hasher.update(channels.tobytes() + str(rate).encode())
        except FileError:  # FFmpeg may still decode the start of the file
            _hash_bytes(path, hasher)
    return hasher.hexdigest()


def _hash_bytes(path: PathLike, hasher: xxhash.xxh3_128) -> None:
    """Update `hasher` with the whole file at `path`; raise `FileError` if it cannot be read."""
    try:
        with open(path, "rb") as file:
            while block := file.read(_BLOCK_SIZE):
                hasher.update(block)
    except OSError as error:
        raise FileError(path, error) from error


def _check_sample_rate(sample_rate: int) -> None:
    message = f"the sample rate must be from {MIN_RATE} to {MAX_RATE} Hz, got {sample_rate}"
    require(MIN_RATE <= sample_rate <= MAX_RATE, message)


def _iter_streams(path: PathLike) -> Iterator[tuple[Any, Any]]:
    """Yield the container and audio stream of the file or of each chained Ogg link, skipping corrupt later links."""
    import av

    links = iter_ogg_chain_links(path)
    with _open_stream(path, next(links, None)) as (container, stream):
        yield container, stream
    for link in links:
        with suppress(av.FFmpegError), _open_stream(path, link) as (container, stream):  # a header may be truncated
            yield container, stream


@contextmanager
def _open_stream(path: PathLike, link: bytes | None = None) -> Iterator[tuple[Any, Any]]:
    """Open the file, or the Ogg chain `link` from it, and yield the container and its first audio stream.

    Raise `FileError` if it has no decodable audio, or more than `MAX_CHANNELS` channels.
    """
    import av

    source = "file:" + os.path.abspath(path) if link is None else io.BytesIO(link)
    with av.open(source, "r", container_options=_OPEN_OPTIONS) as container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise FileError(path, "the file has no audio that can be decoded")
        stream = container.streams.audio[0]
        if stream.codec_context.channels > MAX_CHANNELS:
            raise FileError(path, f"{stream.codec_context.channels} channels; the limit is {MAX_CHANNELS}")
        yield container, stream


def _iter_ffmpeg_blocks(path: PathLike) -> Iterator[Block]:
    """Decode `path` with FFmpeg. Raise `FileError` if both its header and its packets exceed `MAX_HOURS`."""
    for container, stream in _iter_streams(path):
        header_seconds = (stream.duration or 0) * (stream.time_base or 0)
        # A header can overstate the duration, so the packets must confirm it.
        if header_seconds > MAX_HOURS * 3600 and scan_file(path, [], 0).duration > MAX_HOURS * 3600:
            raise FileError(path, f"longer than the limit of {MAX_HOURS} hours")
        stream.codec_context.thread_count = 1
        yield from _merge_frames(_decode_packets(container.demux(stream)))


def _merge_frames(frames: Iterator[Any]) -> Iterator[Block]:
    """Merge `frames` into blocks in FFmpeg's FIFO, which is faster than converting each small frame to an array."""
    import av

    fifo = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        try:
            fifo.write(frame)
        except ValueError:  # the sample rate or channel layout changed, as in concatenated files
            yield from _drain_fifo(fifo)
            fifo = av.AudioFifo()
            fifo.write(frame)
        if fifo.samples >= _BLOCK_SIZE:
            yield from _drain_fifo(fifo)
    yield from _drain_fifo(fifo)


def _decode_packets(packets: Iterable[Any]) -> Iterator[Any]:
    """Yield decoded frames, skipping corrupt `packets` and stopping at a truncation. Raise only if there are none."""
    import av

    last_error = None
    has_frames = False
    try:
        for packet in packets:
            try:
                for frame in packet.decode():
                    has_frames = True
                    yield frame
            except av.FFmpegError as error:
                last_error = error
    except av.FFmpegError as error:
        last_error = error
    if last_error and not has_frames:
        raise last_error


def _drain_fifo(fifo: Any) -> Iterator[Block]:
    """Yield all samples in `fifo` as one float32 (channels, samples) block with its rate; nothing if it is empty."""
    if fifo.samples:
        frame = fifo.read()
        channels = frame.to_ndarray()
        if not frame.format.is_planar:
            channels = channels.reshape(-1, frame.layout.nb_channels).T
        yield _convert_to_float(channels), frame.sample_rate


def _iter_sndfile_blocks(path: PathLike, ffmpeg_error: Exception | None) -> Iterator[Block]:
    """Decode `path` with libsndfile. On failure raise `FileError`, preferring the reason in `ffmpeg_error`."""
    import soundfile

    try:
        # With a descriptor, libsndfile detects the format by content. With a name, it tries any .mp3 as MPEG, noisily.
        with open(path, "rb") as raw_file, soundfile.SoundFile(raw_file.fileno(), closefd=False) as file:
            while len(block := file.read(_BLOCK_SIZE, dtype="float32", always_2d=True)):
                yield block.T, file.samplerate
    except OSError as error:
        raise FileError(path, error) from error
    except soundfile.LibsndfileError as error:
        reason = getattr(ffmpeg_error, "strerror", None) or error.error_string
        raise FileError(path, f"not audio that can be decoded ({reason})") from error


def _convert_to_float(samples: np.ndarray) -> np.ndarray:
    """Convert `samples` to float32, scaling integer PCM to ±1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    half_range = np.float32(2 ** (8 * samples.dtype.itemsize - 1))
    return samples.astype(np.float32) / half_range - np.float32(samples.dtype.kind == "u")


class _Downmixer:
    """Average the channels of successive blocks, inverting one stereo channel while the two are mostly in antiphase."""

    def __init__(self) -> None:
        self.cross_energy = 0.0
        self.energy = 0.0

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        if len(channels) == 1:
            return channels[0]
        if len(channels) == 2:
            left, right = channels[:, ::16].astype(np.float64)
            with np.errstate(invalid="ignore"):
                self.cross_energy += 2 * (left * right).sum()
                self.energy += (left * left + right * right).sum()
            if self.cross_energy < _ANTIPHASE_CORRELATION * self.energy:
                return (channels[0] - channels[1]) / np.float32(2)
        return sum(channels[1:], channels[0]) / np.float32(len(channels))


def _convert_blocks(blocks: Iterator[Block], sample_rates: Collection[int]) -> dict[int, np.ndarray]:
    """Downmix `blocks` once, and resample the result to each of `sample_rates`."""
    segments = _downmix_blocks(blocks)
    if len(sample_rates) == 1:  # stream, without buffering the samples at the source rate
        return {rate: concatenate_blocks(_resample_segments(segments, rate)) for rate in sample_rates}
    buffered_segments = [(rate, concatenate_blocks(chunks)) for rate, chunks in segments]
    samples_by_rate = {}
    for sample_rate in sample_rates:
        segments = ((rate, iter_chunks(samples)) for rate, samples in buffered_segments)
        samples_by_rate[sample_rate] = concatenate_blocks(_resample_segments(segments, sample_rate))
    return samples_by_rate


def _downmix_blocks(blocks: Iterator[Block]) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
    """Yield the rate and mono chunks of each segment (consecutive `blocks` with one rate).

    Raise `DataError` if there are no samples, or if the channel count, duration, rate or amplitude is out of range.
    """
    seconds = 0.0
    downmixer = _Downmixer()

    def iter_mono_chunks(segment: Iterator[Block]) -> Iterator[np.ndarray]:
        nonlocal seconds
        for channels, rate in segment:
            seconds += channels.shape[1] / rate
            if len(channels) > MAX_CHANNELS:
                raise DataError(f"{len(channels)} channels; the limit is {MAX_CHANNELS}")
            if seconds > MAX_HOURS * 3600:
                raise DataError(f"longer than the limit of {MAX_HOURS} hours")
            mono = downmixer(channels)
            if not np.abs(mono).max() < 1e10:
                raise DataError("the samples are not finite, or far beyond full scale")
            yield mono

    for rate, segment in groupby(blocks, key=lambda block: block[1]):
        if not MIN_RATE <= rate <= MAX_RATE:
            raise DataError(f"the sample rate must be from {MIN_RATE} to {MAX_RATE} Hz, got {rate} Hz")
        yield rate, iter_mono_chunks(segment)
    if not seconds:
        raise DataError("the file has no samples")


def _resample_segments(segments: Iterable[tuple[int, Iterator[np.ndarray]]], sample_rate: int) -> Iterator[np.ndarray]:
    import soxr

    for rate, chunks in segments:
        if rate == sample_rate:
            yield from chunks
            continue
        resampler = soxr.ResampleStream(rate, sample_rate, 1, quality="HQ")
        yield from map(resampler.resample_chunk, chunks)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
