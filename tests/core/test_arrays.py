import mmap

import numpy as np
import pytest

from mirtag.core.arrays import iter_chunks


class RecordingMap(mmap.mmap):
    release_count = 0

    def madvise(self, option):
        self.release_count += option == mmap.MADV_DONTNEED


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="the platform cannot release pages")
def test_pages_of_sliced_memmap_are_released_after_each_chunk(tmp_path, monkeypatch):
    np.arange(10, dtype=np.float32).tofile(tmp_path / "samples")
    monkeypatch.setattr(mmap, "mmap", RecordingMap)
    samples = np.memmap(tmp_path / "samples", dtype=np.float32, mode="r")
    chunks = [chunk.tolist() for chunk in iter_chunks(samples[4:], size=3)]
    assert chunks == [[4, 5, 6], [7, 8, 9]]
    assert samples.base.release_count == 2
