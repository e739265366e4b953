import numpy as np
from scipy.spatial.distance import cdist

from mirtag.references import Codebook


def test_transform_is_histogram_of_nearest_codewords(songs, standardized_frames):
    codebook = Codebook(n_components=7).fit(songs)
    nearest = cdist(standardized_frames, codebook.cluster_centers_).argmin(axis=1).reshape(20, 200)
    np.testing.assert_allclose(codebook.transform(songs), [np.bincount(row, minlength=7) / 200 for row in nearest])
