"""Each dataset on a small generated layout, both valid and corrupted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirtag import datasets
from mirtag.datasets.emotify import EMOTIONS
from mirtag.errors import MirtagError

TRACK_A = "TR" + "A" * 16
TRACK_B = "TR" + "B" * 16
JAMENDO_TEMPLATE = (
    "TRACK_ID\tARTIST_ID\tALBUM_ID\tPATH\tDURATION\tTAGS\nt{0}\tband{0}\tx\t0{0}/{0}.mp3\t9.5\tg---a\tm/t---b\n"
)
# For each case: the dataset class, its settings, its files, and each song's expected tags, artist, fold and path.
CASES = {
    "table": (
        datasets.Table,
        {"path": "a.csv"},
        {"a.csv": 'path,artist,split,listeners,rock\n"a.npy",Al,train,9,4\n'},
        {"a.npy": ({"rock": 4}, "Al", "train", "a.npy")},
    ),
    "cal500": (
        datasets.CAL500,
        {},
        {
            "songNames.txt": "al-one\r\nbo-two\r\n",
            "vocab.txt": "NOT-Emotion-Sad\nGenre-Rock\nSong-Fast\n",
            "hardAnnotations.txt": "1,1,0\n0,0,1\n",
            "delta/al-one.delta": "1 2",
            "delta/bo-two.delta": "1 2",
        },
        {"al-one": ({"Genre-Rock": 1}, "al", "", "delta/al-one.delta"), "bo-two": ({}, "bo", "", "delta/bo-two.delta")},
    ),
    "mulan": (
        datasets.CAL500,
        {},
        {"cal500.arff": "@relation x\r@attribute f numeric\r@attribute Genre-Rock {0,1}\r@data\r0.5,1\r"},
        {"1": ({"Genre-Rock": 1}, "", "", None)},
    ),
    "emotify": (
        datasets.Emotify,
        {},
        {"data.csv": f"track id, genre, {', '.join(EMOTIONS)}, mood\n" + "200,rock,1,0,0,0,0,0,0,0,0,3\n" * 2},
        {"rock/100.mp3": ({"amazement": 2}, "", "", "rock/100.mp3")},
    ),
    "majorminer": (
        datasets.MajorMiner,
        {},
        {"tags.tsv": "id\tartist\ttag\tcount\nc1\tAl\tr&b\t2\nc1\tAl\t80's\t3\n", "frames/c1.npy": "x"},
        {"c1": ({"r&b": 2, "80's": 3}, "Al", "", "frames/c1.npy")},
    ),
    "magnatagatune": (
        datasets.MagnaTagATune,
        {},
        {
            "annotations_final.csv": '"clip_id"\t"no voice"\t"mp3_path"\n"2"\t"1"\t"b/x.mp3"\n"3"\t"1"\t"c/y.mp3"\n'
            '"4"\t"0"\t"d/w.mp3"\n"5"\t"1"\t"d/z.mp3"\n"6"\t"1"\t""\n',
            "clip_info_final.csv": '"clip_id"\t"artist"\n"2"\t"Al"\n',
        },
        {
            "2": ({"no voice": 1}, "Al", "train", "b/x.mp3"),
            "3": ({"no voice": 1}, "", "valid", "c/y.mp3"),
            "5": ({"no voice": 1}, "", "test", "d/z.mp3"),
        },
    ),
    "jamendo": (
        datasets.Jamendo,
        {},
        {
            f"data/splits/split-0/autotagging_top50tags-{part}.tsv": JAMENDO_TEMPLATE.format(number)
            for number, part in enumerate(["train", "validation", "test"])
        }
        | {"audio/01/1.low.mp3": "x"},
        {
            "t0": ({"g---a": 1, "m/t---b": 1}, "band0", "train", "audio/00/0.mp3"),
            "t1": ({"g---a": 1, "m/t---b": 1}, "band1", "validation", "audio/01/1.low.mp3"),
            "t2": ({"g---a": 1, "m/t---b": 1}, "band2", "test", "audio/02/2.mp3"),
        },
    ),
    "gtzan": (
        datasets.GTZAN,
        {},
        {
            "train_filtered.txt": "pop/pop.1.wav\n",
            "valid_filtered.txt": "pop\\pop.2.wav\n",
            "test_filtered.txt": "jazz/jazz.1.wav",
            "genres/pop/pop.1.au": "x",
        },
        {
            "pop/pop.1.wav": ({"pop": 1}, "", "train", "genres/pop/pop.1.au"),
            "pop/pop.2.wav": ({"pop": 1}, "", "valid", "genres/pop/pop.2.wav"),
            "jazz/jazz.1.wav": ({"jazz": 1}, "", "test", "genres/jazz/jazz.1.wav"),
        },
    ),
    "msd": (
        datasets.MSDGenre,
        {"segments_path": "h5"},
        {
            "msd_genre_dataset.txt": f'# x\r%genre,track_id,artist_name,title,tempo\rfolk,{TRACK_A},Al,"Oh, No,99.5\r',
            f"h5/A/{TRACK_A}.h5": "x",
        },
        {TRACK_A: ({"folk": 1}, "Al", "", f"h5/A/{TRACK_A}.h5")},
    ),
    "msd lyrics": (
        datasets.MSDGenre,
        {"path": "genres.tsv", "lyrics_path": "mxm.txt"},
        {"genres.tsv": f"{TRACK_B}\tPop\r{TRACK_A}\tNew Age\r", "mxm.txt": f"# x\r%i,love\r{TRACK_A},7,2:3\r"},
        {TRACK_A: ({"New Age": 1}, "", "", None)},
    ),
    "folders": (
        datasets.Folders,
        {},
        {"Rock/album/1.mp3": "x", "rock /2.wav": "x", "Rock/3.ogg": "x", "Rock/cover.jpg": "x", "loose.mp3": "x"},
        {name: ({"Rock": 1}, "", "", name) for name in ("Rock/album/1.mp3", "rock /2.wav", "Rock/3.ogg")},
    ),
}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def load_corpus(root, dataset_class, settings):
    paths = {name: str(root / path) for name, path in ({"path": ""} | settings).items()}
    return dataset_class(**paths).load()


@pytest.mark.parametrize("case", CASES)
def test_valid_layout_loads(tmp_path, case):
    dataset_class, settings, files, expected = CASES[case]
    write_files(tmp_path, files)
    assert {
        song.id: (song.tags, song.artist, song.fold, song.path and song.path.relative_to(tmp_path).as_posix())
        for song in load_corpus(tmp_path, dataset_class, settings).songs
    } == expected


@pytest.mark.parametrize("case", CASES)
def test_missing_data_error_describes_layout(tmp_path, case):
    dataset_class, settings, _, _ = CASES[case]
    with pytest.raises(MirtagError) as error_info:
        load_corpus(tmp_path, dataset_class, settings)
    assert dataset_class.layout in str(error_info.value)


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize("case", CASES)
@given(strategy_data=st.data())
def test_corrupted_file_loads_or_raises_error_with_path(tmp_path_factory, case, strategy_data):
    dataset_class, settings, files, _ = CASES[case]
    root = tmp_path_factory.getbasetemp() / case
    name = strategy_data.draw(st.sampled_from(sorted(files)))
    text = files[name]
    start = strategy_data.draw(st.integers(0, len(text)))
    inserted_text = strategy_data.draw(st.text('01²-.,;:%#@{"/\\\t\n\0 a', max_size=3))
    deleted_length = strategy_data.draw(st.sampled_from([0, 1, 5, 999]))
    write_files(root, files | {name: text[:start] + inserted_text + text[start + deleted_length :]})
    try:
        assert np.isfinite(load_corpus(root, dataset_class, settings).labels().counts).all()
    except MirtagError as error:
        assert str(root) in str(error)


@pytest.mark.parametrize(
    ("case", "name", "text", "reason"),
    [
        ("cal500", "hardAnnotations.txt", "1,nan,0\n0,0,1\n", "from 0 to 1"),
        ("cal500", "hardAnnotations.txt", "1,1,0\n", "for 2 songs"),
        ("gtzan", "test_filtered.txt", "Test songs\n", "line 1"),
        ("msd lyrics", "genres.tsv", f"{TRACK_A}\tPop\n{TRACK_B}\n", "line 2"),
        ("msd lyrics", "mxm.txt", f"%i,love\n{TRACK_A},1:1,2:3\n", "id is missing"),
        ("msd lyrics", "mxm.txt", "%i,love\nTRX,7,2:3\n", "none of the songs"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, case, name, text, reason):
    dataset_class, settings, files, _ = CASES[case]
    write_files(tmp_path, files | {name: text})
    with pytest.raises(MirtagError, match=f"{name}: .*{reason}"):
        load_corpus(tmp_path, dataset_class, settings)


def test_cal500_soft_annotations_are_vote_fractions(tmp_path):
    write_files(tmp_path, CASES["cal500"][2] | {"softAnnotations.txt": "0.5,0.25,0\n0,0.75,1\n"})
    labels = datasets.CAL500(path=str(tmp_path), tags="all", soft=True).load().labels()
    assert labels.shares.tolist() == [[0.5, 0.25, 0], [0, 0.75, 1]]
