"""Score a saved model, a pretrained one, or another system's table of scores on a labelled dataset, as a run.

mirtag evaluate musicnn dataset=folders dataset.path=sorted
mirtag evaluate outputs/runs/NAME dataset=gtzan dataset.path=gtzan
mirtag evaluate scores.csv dataset=table dataset.path=labels.csv
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag evaluate` to `parser`."""
    parser.add_argument(
        "system",
        metavar="MODEL_OR_SCORES",
        help="what --model takes, or a table with `id`, perhaps `fold`, and a column of scores for each tag",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="the dataset and protocol, as for `run`")


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag evaluate` with the parsed `options`, and return the exit status."""
    from mirtag.cli.run_summary import print_run_summary
    from mirtag.experiments.run import evaluate

    result = evaluate(options.system, *options.overrides)
    print_run_summary(result, "mirtag compare")
    return 1 if result.tracking_error else 0
