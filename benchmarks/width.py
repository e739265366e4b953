"""Time and memory at the usual size and at ten times that: python benchmarks/width.py [SECTION ...]

The data is generated, so nothing here says anything about accuracy.
"""

import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from generated import LAYOUTS, RNG, generate_genre_table
from measuring import MIRTAG, measure_process, print_row, run_sections

import mirtag
from mirtag.core import registry
from mirtag.core.threads import limit_threads
from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.data.views import Columns, Views, ViewSpec
from mirtag.evaluation.provenance import CodeProvenance
from mirtag.features import Stack, Summariser
from mirtag.references.base import select_reference_input
from mirtag.reports.run_directory import write_run_directory
from mirtag.taggers.adapter import fit_tagger, predict_scores
from mirtag.taggers.base import Problem
from mirtag.tracking.recording import start_run
from mirtag.tracking.store import Store


def measure_scaling(name: str, prepare: Callable[[int], Callable[[], Any]], usual_size: int, unit: str) -> None:
    seconds = []
    for size in (max(usual_size // 10, 1), usual_size, 10 * usual_size):  # the first is a warm-up
        work, start = prepare(size), time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    print_row(
        name,
        f"{usual_size:,} {unit}",
        *(f"{duration:.2g} s" if duration < 10 else f"{duration:.0f} s" for duration in seconds[1:]),
        f"{seconds[2] / seconds[1]:.1f}×",
    )


def list_built_in_names(group: str) -> list[str]:
    return [name for name, entry in registry.find_entries(group).items() if entry.source == registry.BUILT_IN]


def measure_components() -> None:
    def prepare_extractor(name: str, seconds: int) -> Callable[[], Any]:
        return partial(registry.create_component("features", name).extract, RNG.normal(0, 0.1, 22050 * seconds))

    def prepare_reference(name: str, count: int) -> Callable[[], Any]:
        names, reference = Stack().feature_names, registry.create_component("reference", name)
        frames = [
            RNG.normal(RNG.normal(size=len(names)), 1, (400, len(names))).astype(np.float32) for _ in range(count)
        ]
        words = [{f"w{word}": 1 for word in RNG.integers(5000, size=80)} for _ in range(count)]
        songs = Views(
            frames=Frames(frames, names), vectors=Columns.from_table(RNG.normal(size=(count, 30))), words=words
        )
        summary_names = Summariser().feature_names
        songs["summary"] = Columns(RNG.normal(size=(count, len(summary_names))), summary_names)
        return partial(reference.fit_transform, select_reference_input(reference, songs), RNG.poisson(0.3, (count, 10)))

    def prepare_tagger(name: str, count: int) -> Callable[[], Any]:
        classes = RNG.integers(10, size=count)
        X, labels = (
            RNG.poisson(RNG.gamma(4, 0.25, (10, 64))[classes]).astype(float),
            Labels.from_array(np.eye(10)[classes]),
        )
        problem = Problem(labels.task, count, 10, count, {"all": ViewSpec(("frames",), "counts")})
        planned, _ = registry.create_component("tagger", name).plan(problem)
        return lambda: predict_scores(fit_tagger(planned, X, labels), X, labels.task, 10)

    with limit_threads(1):
        for group, prepare, usual_size, unit in (
            ("features", prepare_extractor, 30, "s"),
            ("reference", prepare_reference, 40, "clips"),
            ("tagger", prepare_tagger, 400, "songs"),
        ):
            for name in list_built_in_names(group):
                measure_scaling(f"{group}={name}", partial(prepare, name), usual_size, unit)


def measure_loaders() -> None:
    def prepare_loader(name: str, size: int) -> Callable[[], Any]:
        (root := Path(f"{name}{size}")).mkdir()
        return registry.create_component("dataset", name, path=str(LAYOUTS[name][0](root, size))).load

    for name, (_, usual_size, unit) in LAYOUTS.items():
        measure_scaling(f"dataset={name}", partial(prepare_loader, name), usual_size, unit)


def measure_commands() -> None:
    results = {}

    def prepare_run(songs: int) -> Callable[[], Any]:
        shutil.rmtree(f"run{songs}", ignore_errors=True)
        overrides = *generate_genre_table(songs), "tagger=logistic", "n_jobs=1", f"hydra.run.dir=run{songs}"
        return lambda: results.update({songs: mirtag.run(*overrides)})

    def prepare_report(songs: int) -> Callable[[], Any]:
        return partial(
            write_run_directory,
            results[songs],
            results[songs].folder,
            "",
            "",
            CodeProvenance.from_components({}, {}),
            None,
        )

    def log_run(songs: int) -> None:
        directory = results[songs].folder
        with start_run(
            Store(),
            experiment="again",
            name="logistic",
            command="",
            output_directory=Path("logged"),
            sweep_directory=None,
            params={},
        ) as recorder:
            files = [directory / "predictions.csv", directory / "report.html"]
            recorder.finish(results[songs], "logistic", files, CodeProvenance.from_components({}, {}), log_model=True)

    def prepare_comparison(runs: int) -> Callable[[], Any]:
        for index in range(runs):
            (directory := Path(f"runs{runs}/{index}")).mkdir(parents=True)
            shutil.copy("run2500/out_of_fold.npz", directory)
            record = json.loads(Path("run2500/run.json").read_text())
            record["params"] |= {"tagger.C": index // 5, "seed": index % 5}
            (directory / "run.json").write_text(json.dumps(record))
        return partial(measure_process, *MIRTAG, "compare", f"runs{runs}")

    measure_scaling("`mirtag.run` on a table, with `tagger=logistic`", prepare_run, 2500, "songs")
    measure_scaling("its run folder and report", prepare_report, 2500, "songs")
    measure_scaling("its MLflow logging", lambda songs: partial(log_run, songs), 2500, "songs")
    measure_scaling("`mirtag compare`, 2,500 songs a run, five seeds a system", prepare_comparison, 50, "runs")


def measure_research() -> None:
    def prepare_embedding_run(songs: int) -> Callable[[], Any]:
        labels = generate_genre_table(songs)[:2]
        np.savez("layers.npz", id=np.arange(songs), embeddings=RNG.standard_normal((songs, 13, 768), np.float32))
        overrides = "dataset.features_path=layers.npz", "dataset.layer=6", "tagger=kernel_ridge"
        return partial(measure_process, *MIRTAG, "run", *labels, *overrides, threads=2)

    def prepare_after_run(work: Callable[[tuple[str, ...], str], Any], songs: int) -> Callable[[], Any]:
        shutil.rmtree(f"run{songs}", ignore_errors=True)  # a finished run is never overwritten
        mirtag.run(*(table := generate_genre_table(songs)), "tagger=logistic", f"hydra.run.dir=run{songs}")
        return partial(work, table, f"run{songs}")

    measure_scaling("`mirtag run` on one of 13 layers of 768 numbers", prepare_embedding_run, 1000, "songs")
    for name, work in {
        "`mirtag evaluate` of a model": lambda table, run: measure_process(*MIRTAG, "evaluate", run, *table, threads=2),
        "`mirtag.evaluate` of a table of scores": lambda table, run: mirtag.evaluate(f"{run}/predictions.csv", *table),
        "`mirtag run --from`": lambda _, run: measure_process(*MIRTAG, "run", "--from", run, threads=2),
        "`mirtag.sweep` of three seeds": lambda table, _: mirtag.sweep(*table, "tagger=logistic", "seed=0,1,2"),
    }.items():
        measure_scaling(name, partial(prepare_after_run, work), 2500, "songs")


if __name__ == "__main__":
    run_sections(
        __doc__,
        components=measure_components,
        loaders=measure_loaders,
        commands=measure_commands,
        research=measure_research,
    )
