import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import soundfile

import mirtag
from mirtag.cli import main
from mirtag.features import LandmarkAnalyzer, MusicnnAnalyzer, TimbreAnalyzer
from mirtag.testing import check_component
from mirtag.tracking.store import Store

ROOT = Path(__file__).parents[2]


def install_plugin(site, name, *, source="", yaml_name=None):
    """Create the files of an installed plugin under `site`, and return an environment that finds them."""
    info = site / f"{name}-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[mirtag.plugins]\n{name} = {name}\n")
    conf = site / name / "conf/tagger"
    conf.mkdir(parents=True)
    (site / name / "__init__.py").write_text(source)
    (conf / f"{yaml_name or name}.yaml").write_text("# Plain Bayes.\n_target_: sklearn.naive_bayes.GaussianNB\n")
    return os.environ | {"PYTHONPATH": str(site)}


@pytest.fixture
def tutorial_commands(working_directory):
    """The commands of docs/plugins.md, whose files are written to the working directory."""
    text = (ROOT / "docs/plugins.md").read_text()
    for name, body in re.findall(r"`(ideas/\S+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(body)
    yield [shlex.split(line)[1:] for line in re.findall(r"^mirtag .*", text, re.MULTILINE)]
    # The next test imports the same modules from another directory.
    for file in (working_directory / "ideas").glob("*.py"):
        sys.modules.pop(file.stem, None)
    sys.path[:] = [entry for entry in sys.path if entry != str(working_directory / "ideas")]


@pytest.mark.slow
def test_tutorial_sequence_tagger_trains_and_tags(
    tutorial_commands, run_cli, working_directory, fast_overrides, data, monkeypatch
):
    pytest.importorskip("torch")
    run, tag = tutorial_commands[3:5]
    assert len(Path("ideas/listener.py").read_text().splitlines()) < 60
    run_id = re.search(r"MLflow run (\w+)", run_cli(*run, *fast_overrides, cwd=working_directory).stdout)[1]
    for fold in ("fold_0", "fold_2", "final"):
        losses = [point.value for point in Store().create_client().get_metric_history(run_id, f"curves/loss/{fold}")]
        assert len(losses) == 12
        assert losses[-1] < 0.8 * losses[0]
    shutil.copy(data / "awkward/vbr_no_header.mp3", "song.mp3")
    (song,) = json.loads(run_cli(*tag, "--top=2", "--format=json", cwd=working_directory).stdout)
    assert len(song["tags"]) == 2
    assert not any(name.endswith((".skops", ".pkl")) for name in ZipFile("outputs/listener/model.mirtag").namelist())
    monkeypatch.setenv("MIRTAG_PLUGIN_DIR", str(working_directory / "ideas"))
    check_component("tagger", "listener")


def test_tutorial_pretrained_tagger_tags_and_is_evaluated(tutorial_commands, run_cli, working_directory):
    tag = tutorial_commands[5]
    noise = np.random.default_rng(0).normal(0, 0.1, (4, 22050))
    for index, hiss in enumerate(noise):
        Path("sorted/Bright").mkdir(parents=True, exist_ok=True)
        Path("sorted/dark").mkdir(exist_ok=True)
        soundfile.write(f"sorted/Bright/{index}.wav", hiss, 22050)
        soundfile.write(f"sorted/dark/{index}.wav", np.convolve(hiss, np.hanning(60) / 10), 22050)
    shutil.copy("sorted/dark/0.wav", "song.mp3")
    assert run_cli(*tag, cwd=working_directory).stdout.startswith("song.mp3: dark (")
    overrides = "plugin_dir=ideas", "dataset=folders", "dataset.path=sorted", "protocol.n_folds=2"
    assert mirtag.evaluate("bright", *overrides).metrics["accuracy"] == 1
    with pytest.raises(mirtag.MirtagError, match="mirtag evaluate bright"):
        mirtag.run(*overrides, "tagger=bright")
    check_component("tagger", "bright")


@pytest.mark.slow
def test_tutorial_tagger_is_swept_compared_and_tags(tutorial_commands, run_cli, working_directory, monkeypatch):
    sweep, compare, tag = tutorial_commands[:3]
    run_cli(*sweep, "dataset.n_songs=20", "protocol.n_folds=2", cwd=working_directory)
    assert "centroid on moments" in run_cli(*compare, cwd=working_directory).stdout
    assert "song000.flac: " in run_cli(*tag, cwd=working_directory).stdout
    assert "centroid.Centroid from the plugin ideas" in run_cli(*tag[:-2], cwd=working_directory, status=1).stderr
    monkeypatch.setenv("MIRTAG_PLUGIN_DIR", str(working_directory / "ideas"))
    check_component("tagger", "centroid")


@pytest.mark.slow
def test_broken_plugin_warns_and_other_plugins_load(run_cli, working_directory, fast_overrides):
    install_plugin(working_directory / "site", "broken", source="import no_such_module")
    env = install_plugin(working_directory / "site", "bayes")
    listed = run_cli("list", cwd=working_directory, env=env)
    assert "plugin broken is broken" in listed.stderr
    assert "Plain Bayes. [bayes]" in listed.stdout
    assert "bayes, bernoulli_nb" in run_cli("--help", cwd=working_directory, env=env).stdout
    process = run_cli("run", *fast_overrides, "tagger=bayes", "reference=moments", cwd=working_directory, env=env)
    assert "bayes on moments" in process.stdout


FAULTY_TAGGERS = """
import numpy as np
from mirtag.taggers import Tagger

class Prior(Tagger):
    def fit(self, X, y):
        self.mean_ = self._mean = y.mean(axis=0)
    def predict_proba(self, X):
        return np.tile(self.get_row(), (len(X), 1))
    def get_row(self):
        return self.mean_

class Negative(Prior):
    def get_row(self):
        return -self.mean_

class MissingColumn(Prior):
    def get_row(self):
        return self.mean_[1:]

class LosesPrivateState(Prior):
    _mean = 0

    def get_row(self):
        return self.mean_ * 0 + self._mean

class UnknownFitParameter(Prior):
    def fit(self, X, y, validation):
        pass

class Unserializable(Prior):
    def fit(self, X, y):
        import torch
        super().fit(X, y)
        self.network_ = torch.nn.Linear(2, 2)
        with open("fits", "a") as file:
            file.write("x")

class NeedsPrivateState(Prior):
    def get_row(self):
        return self._mean
"""


@pytest.fixture
def run_with_plugin(working_directory, fast_overrides):
    """A function that runs with a local component, which has an empty YAML file beside it."""

    def run_component(group, target, *overrides):
        (working_directory / group).mkdir()
        (working_directory / "faulty.py").write_text(FAULTY_TAGGERS)
        (working_directory / group / "mine.yaml").write_text(f"# Mine.\n_target_: {target}\n")
        (working_directory / group / "unfinished.yaml").touch()
        return mirtag.run(*fast_overrides, "plugin_dir=.", f"{group}=mine", *overrides)

    return run_component


@pytest.mark.parametrize(
    ("group", "target", "message"),
    [
        ("tagger", "faulty.Negative", "from 0 to 1, and gave .* from -0"),
        ("tagger", "faulty.MissingColumn", "must give songs × tags"),
        ("tagger", "faulty.NeedsPrivateState", "does not work once saved.*_mean"),
        ("tagger", "faulty.LosesPrivateState", "other scores once saved"),
        (
            "tagger",
            "faulty.UnknownFitParameter",
            "parameter of UnknownFitParameter.fit: 'validation'. Did you mean 'valid'",
        ),
        ("tagger", "faulty.np", "is not a class"),
        ("tagger", "sklearn.linear_model.Ridge", "cannot learn tags .* These can: .*lmsa"),
        ("tagger", "sklearn.decomposition.PCA", "PCA is neither a Tagger nor"),
        ("tagger", "3", "names no class"),
        ("features", "faulty.Prior", "must subclass mirtag.features.Extractor"),
    ],
)
def test_error_names_contract_that_plugin_breaks(run_with_plugin, group, target, message):
    with pytest.raises(mirtag.MirtagError, match=message):
        run_with_plugin(group, target, "reference=moments")


def test_unserializable_network_is_rejected_after_one_fit(run_with_plugin):
    pytest.importorskip("torch")
    with pytest.raises(mirtag.MirtagError, match=r"Unserializable.network_: .* keep its `state_dict"):
        run_with_plugin("tagger", "faulty.Unserializable", "reference=moments")
    assert Path("fits").read_text() == "x"


def test_fit_need_not_return_self(run_with_plugin):
    result = run_with_plugin("tagger", "faulty.Prior", "reference=moments")
    assert result.metrics == result.constant_baseline


def test_variant_of_paper_system_is_named_after_its_config(run_with_plugin):
    assert run_with_plugin("tagger", "mirtag.taggers.LMSA", "reference.n_components=4").name == "mine on gmm K=4"


def test_duplicate_name_error_names_both_sources(run_cli, working_directory):
    env = install_plugin(working_directory / "site", "rival", yaml_name="lmsa")
    error = run_cli("run", cwd=working_directory, env=env, status=2).stderr
    assert re.search("tagger=lmsa: one from mirtag .* one from rival", error)


@pytest.mark.slow
def test_example_plugin_runs_in_parallel_sweep_on_new_database(run_cli, tmp_path, fast_overrides, demo_directory):
    pytest.importorskip("mirtag_knn", reason="pip install ./plugins/mirtag-knn")
    grid = "tagger=knn,lmsa", "reference.n_components=4,8,99999"
    failed = run_cli(
        "run", *fast_overrides, *grid, "-m", "hydra/launcher=joblib", "hydra.sweep.dir=s", cwd=tmp_path, status=1
    )
    assert failed.stderr.count("n_components must be from") == 2
    assert sorted(re.findall(r"References: (\d) fitted", failed.stderr)) == ["0", "0", "4", "4"]
    board = run_cli("compare", "s", "--format", "csv", "--plot", "k.png", cwd=tmp_path).stdout
    assert board.count("knn on gmm") == board.count("postLMSA") == 2
    assert (tmp_path / "k.png").stat().st_size
    process = run_cli("tag", demo_directory / "song000.flac", "--model=s/0", "--top=2", "--format=json", cwd=tmp_path)
    (song,) = json.loads(process.stdout)
    assert len(song["tags"]) == 2

    runs = Store(f"sqlite:///{tmp_path}/outputs/mlflow.db").create_client().search_runs(["1"])
    (parent,) = [run for run in runs if run.data.tags["mirtag.kind"] == "sweep"]
    jobs = [run.info.status for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert jobs == ["FINISHED"] * 4


@pytest.fixture
def analyzer_tutorial(mirtag_home, tutorial_commands, demo_directory, monkeypatch):
    """The tutorial's analyzer, and songs in outputs/demo that the built-in analyzers have already analysed."""
    shutil.copytree(demo_directory, "outputs/demo")
    list(mirtag.Library(mirtag.load("musicnn"), n_jobs=1).tag("outputs/demo"))
    for analyzer_type in (TimbreAnalyzer, MusicnnAnalyzer, LandmarkAnalyzer):
        monkeypatch.setattr(analyzer_type, "analyze_file", lambda *_: pytest.fail("a built-in analyzer ran again"))
    run, search = tutorial_commands[6:8]
    overrides = ["dataset=table", "dataset.path=outputs/demo/votes.csv", "protocol.n_folds=3", "n_jobs=1"]
    assert main([*run, *overrides]) == 0
    return search


@pytest.mark.slow
def test_tutorial_analyzer_trains_tags_and_searches_without_other_analyzers(analyzer_tutorial, capsys):
    assert len(Path("ideas/dynamics.py").read_text().splitlines()) < 20
    check_component("analyzer", "dynamics")
    model = mirtag.load("outputs/dynamics")
    assert model.tagger.weights_["dynamics"] > 0
    [stored] = mirtag.Library(model).tag("outputs/demo/song003.flac")
    assert stored.scores == pytest.approx(model.tag("outputs/demo/song003.flac").scores, abs=1e-4)
    capsys.readouterr()
    assert main([*analyzer_tutorial, "--n-jobs=1", "--top=3"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 3
    assert {file.name for file in Path("outputs/dynamics/code").rglob("*.*")} == {"dynamics.py", "dynamics.yaml"}


@pytest.mark.slow
def test_model_is_refused_after_its_analyzer_changes_version(analyzer_tutorial, run_cli, working_directory):
    source = Path("ideas/dynamics.py")
    source.write_text(source.read_text().replace("version = 1", "version = 20"))
    error = run_cli(*analyzer_tutorial, cwd=working_directory, status=1).stderr
    assert "dynamics.Dynamics version 1, and version 20" in error
