from mirtag.data.frames import Frames
from mirtag.data.views import Views
from mirtag.references import Combined, Moments, WordCounts


def test_song_without_an_input_has_missing_values_in_that_view(songs):
    inputs = Views(frames=Frames([songs[0], None]), words=[None, {"love": 2, "the": 9}])
    views = Combined(parts={"sound": Moments(), "words": WordCounts()}).fit_transform(inputs)
    assert views.get_presence_mask("sound").tolist() == [True, False]
    assert views["words"].toarray().tolist() == [[0], [2]]
