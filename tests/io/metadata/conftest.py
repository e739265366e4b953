import shutil

import av
import numpy as np
import pytest
import soundfile
from mediafile import MediaFile

_ENCODED_FIXTURES = {".mp3": "awkward/vbr_no_header.mp3", ".m4a": "awkward/aac.m4a", ".opus": "awkward/opus.opus"}


@pytest.fixture(scope="session")
def create_song(data):
    """Create a short song with a title and the given fields. A name that starts with `v23` gets ID3v2.3."""

    def create_file(path, **fields):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in _ENCODED_FIXTURES:
            shutil.copyfile(data / _ENCODED_FIXTURES[path.suffix], path)
        else:
            soundfile.write(path, np.sin(np.arange(9000) / 9) / 2, 22050)
        media_file = MediaFile(path, id3v23=path.name.startswith("v23"))
        media_file.update({"title": "Title", **fields})
        media_file.save()
        return path

    return create_file


@pytest.fixture(scope="session")
def remux_song():
    """Do what `ffmpeg -i SOURCE -c copy TARGET` does. Without a target, the result replaces the source."""

    def remux_file(source, target=None, *, metadata=None, container_format=None, options=None):
        output_path = source.with_name(f"remuxed{source.suffix}")
        with av.open(source) as reader, av.open(output_path, "w", container_format, options or {}) as writer:
            input_stream = reader.streams.audio[0]
            output_stream = writer.add_stream_from_template(input_stream)
            writer.metadata.update(reader.metadata | (metadata or {}))
            output_stream.metadata.update(input_stream.metadata)
            for packet in reader.demux(input_stream):
                if packet.size or packet.dts is not None:
                    packet.stream = output_stream
                    writer.mux(packet)
        return output_path.replace(target or source)

    return remux_file
