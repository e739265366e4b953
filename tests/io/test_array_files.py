import numpy as np
import pytest

from mirtag.errors import FileError
from mirtag.io.array_files import open_array_file


def test_pickled_array_is_rejected_with_remedy(tmp_path):
    path = tmp_path / "embeddings.npz"
    np.savez(path, id=np.array(["a", "b"], dtype=object))
    with pytest.raises(FileError, match=r"'id' is pickled.*astype\(str\)"), open_array_file(path) as arrays:
        arrays.read_array("id")
