"""Cross-validate a tagger, fit the final model, and log both to a run directory and MLflow.

mirtag run                                   the demo
mirtag run dataset=folders dataset.path=music experiment=best
mirtag run -m tagger=cba,lmsa reference.n_components=64,256 hydra/launcher=joblib
mirtag run --from outputs/runs/NAME dataset.path=moved/labels.csv
"""

import argparse
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mirtag.cli import configure_logging, format_command
from mirtag.cli.list import format_choices
from mirtag.core import registry
from mirtag.core.files import make_relative_path
from mirtag.errors import MirtagError, UsageError, require

if TYPE_CHECKING:
    from mirtag.config.run_spec import RunSpec
    from mirtag.evaluation.result import Result
    from mirtag.experiments.replay import Replay

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag run` to `parser`."""
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="see --cfg job for the keys")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values separated by commas")
    parser.add_argument(
        "--from", dest="original", metavar="RUN", help="repeat the run with this directory or MLflow id"
    )
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config instead of running")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a further directory of config groups")
    parser.epilog = "choices:\n" + format_choices().replace("%", "%%")


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag run` with the parsed `options`, and return the exit status."""
    from mirtag.config import composing
    from mirtag.config.overrides import get_override_key

    if options.config_dir:
        registry.add_plugin_dir(options.config_dir)
        if "plugin_dir" not in map(get_override_key, options.overrides):  # so that the run's record names the directory
            options.overrides.append(f"plugin_dir={options.config_dir}")
    if options.cfg:
        require(not options.original, "--cfg does not go with --from; that run's config.yaml has its settings")
        print(composing.format_config(options.overrides, options.cfg, resolve=options.resolve), end="")
        return 0
    if not options.multirun:
        with suppress(composing.MultirunRequiredError):
            return _run_once(options.overrides, options.original)
    return _run_sweep(options.overrides, options.original)


def _run_once(overrides: list[str], original: str | None) -> int:
    from mirtag.cli.run_summary import print_run_summary
    from mirtag.experiments.run import run

    result = run(*overrides, replay=original)
    print_run_summary(result, _format_tag_command(result))
    return 1 if result.tracking_error else 0


def _run_sweep(overrides: list[str], original: str | None) -> int:
    from mirtag.experiments.sweep import run_sweep
    from mirtag.reports import leaderboard

    jobs, boards = run_sweep(overrides, original, _run_sweep_job)
    if boards:
        directory = str(make_relative_path(jobs[0].spec.sweep_directory or Path()))
        compare_command = format_command(["mirtag", "compare", directory])
        ui_command = format_command(["mirtag", "ui", directory])
        print(f"\n{leaderboard.format_leaderboards(boards)}\nNext: `{compare_command}`, or `{ui_command}`")
    failed_count = sum(bool(job.error) for job in jobs)
    if failed_count:
        error_type = UsageError if all(job.is_usage_error for job in jobs) else MirtagError
        raise error_type(f"{failed_count} of the sweep's {len(jobs)} jobs failed; see above")
    return 1 if any(job.tracking_error for job in jobs) else 0


def _run_sweep_job(spec: "RunSpec", replay: "Replay | None") -> "Result":
    from mirtag.cli.run_summary import print_run_summary
    from mirtag.experiments.run import run_experiment

    configure_logging()  # this may be a launcher's worker
    log.info("\nJob %s: %s", spec.output_directory.name, spec.format_title(""))
    result = run_experiment(spec, replay)
    print_run_summary(result, None)
    return result


def _format_tag_command(result: "Result") -> str:
    """Return a command that tags a song with the model of `result`, naming the model unless it is the default."""
    song = "SONG"
    song_path = result.corpus.songs[0].path
    if result.params.get("name"):
        return format_command(["mirtag", "tag", song, "--model", str(result.params["name"])])
    if result.model.has_learned and not result.corpus.synthetic:
        return f"mirtag tag {song}"
    if result.corpus.synthetic and song_path:
        song = str(make_relative_path(song_path))
    return format_command(["mirtag", "tag", song, "--model", str(make_relative_path(result.folder or Path()))])
