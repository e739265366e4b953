import numpy as np
import pytest

from mirtag.data.frames import Frames
from mirtag.io.array_files import SEGMENT_NAMES
from mirtag.references import Fingerprint


@pytest.mark.parametrize(("step", "block_count"), [("none", 2), ("loudest", 3), ("product", 4), ("top3", 6)])
def test_step_selects_output_blocks(step, block_count):
    timbre = np.arange(60.0).reshape(5, 12)
    loudness = np.array([-20.0, -3, -9, -30, -5])
    products = timbre[[1, 4, 2]] * loudness[[1, 4, 2], None]
    blocks = [timbre.mean(0), timbre.var(0), timbre[1], products[0], products.mean(0), products.var(0)]
    songs = Frames([np.column_stack([timbre, loudness])], SEGMENT_NAMES)
    np.testing.assert_allclose(Fingerprint(step=step).fit_transform(songs)[0], np.concatenate(blocks[:block_count]))
