"""Rank systems, and say whether the best one is significantly better. Runs that differ only in seed are averaged.

Runs on other test songs, or in another kind of folds, are ranked apart.
  mirtag compare                               every run of the experiment `mirtag`
  mirtag compare outputs/sweeps/NAME --plot k.png
  mirtag compare outputs/sweeps/NAME --metric tag_roc_auc --metric tag_pr_auc --format latex
"""

import argparse

from mirtag.cli.options import add_tracking_arguments, parse_positive_integer
from mirtag.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag compare` to `parser`."""
    parser.add_argument("targets", nargs="*", metavar="RUNS", help="directories, MLflow experiments, sweeps or run ids")
    parser.add_argument("--metric", action="append", help="may be repeated; default: tag_roc_auc, accuracy or r2")
    parser.add_argument("--format", choices=("table", "csv", "markdown", "latex"), default="table")
    parser.add_argument(
        "--layout",
        choices=("auto", "wide", "long"),
        default="auto",
        help="wide: one table, with a column for each dataset and metric; long: a table for each, with intervals",
    )
    parser.add_argument("--plot", metavar="FILE", help="also draw it, as .png, .svg or .pdf")
    parser.add_argument("--against", metavar="KEY", help="the setting to plot against; default: the one that was swept")
    parser.add_argument(
        "--draws",
        type=parse_positive_integer,
        default=1000,
        help="the most groups of artists that the jackknife leaves out",
    )
    add_tracking_arguments(parser)


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag compare` with the parsed `options`, and return the exit status."""
    from mirtag.experiments.compare import compare
    from mirtag.reports import leaderboard, plots

    require(options.plot or not options.against, "--against goes with --plot")
    if options.plot:
        plots.check_image_format(options.plot)
    metrics = [name for argument in options.metric or () for name in argument.split(",")]
    boards = compare(*options.targets, metric=metrics, draws=options.draws, tracking_uri=options.tracking_uri)
    print(leaderboard.format_leaderboards(boards, options.format, options.layout), end="")
    if options.plot:
        leaderboard.plot_leaderboards(options.plot, boards, options.against)
    return 0
