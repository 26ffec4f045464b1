"""The `foldwise` command: the Python API, with exit codes and --json."""

import argparse
import inspect
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import foldwise
from foldwise.core import console
from foldwise.core.errors import suggest

_VERBS = (
    *("download", "folds", "shards", "train", "predict", "ensemble", "run"),
    *("submit", "kernel", "bundle", "rehearse", "doctor", "audit", "selftest", "report", "runs"),
    *("auto", "sweep"),
)
_OPTIONS: dict[str, dict[str, Any]] = {
    "fold": {"type": int, "metavar": "K", "help": "only this fold"},
    "hours": {"type": float, "metavar": "H", "help": "end within this time"},
    "target": {"metavar": "TPU", "help": "compile the step for a TPU, such as v5e-8, without having one"},
    "images": {"metavar": "FOLDER", "help": "predict these images, and not the competition's"},
    "table": {"metavar": "FILE", "help": "their table columns, for a model that needs some"},
    "message": {"metavar": "TEXT", "help": "the description shown on Kaggle"},
    "again": {"action": "store_true", "help": "send a file that has been sent before"},
}


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    try:
        verb, options = _choose(arguments)
        with _stdout_to_stderr(arguments.json):
            result = verb(*filter(None, [arguments.config]), *arguments.overrides, **options)
    except foldwise.FoldwiseError as error:
        print(error, file=sys.stderr)
        if arguments.json:
            print(json.dumps({"error": error.problem, "remedy": error.remedy}))
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    if arguments.json and not console.is_relayed():
        print(json.dumps(_without_nan(result), default=str))
    findings = [*result.get("findings", ()), *result.get("checks", ())]
    return int("stopped" in result or any(found["level"] == "fail" for found in findings))


def _parser() -> argparse.ArgumentParser:
    verbs = "\n".join(f"  {name:10}{getattr(foldwise, name).__doc__}" for name in _VERBS)
    parser = argparse.ArgumentParser(
        prog="foldwise",
        usage="foldwise VERB CONFIG [key=value ...] [--fold K] [--json]",
        description=f"Kaggle image competitions from download to leaderboard.\n\nverbs:\n{verbs}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("verb", metavar="VERB", help="one of the above")
    parser.add_argument(
        "config", metavar="CONFIG", nargs="?", help="a YAML file, a run's folder or a shipped name"
    )
    parser.add_argument("overrides", metavar="key=value", nargs="*", default=[], help="as in train.epochs=3")
    for name, settings in _OPTIONS.items():
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, **settings)
    parser.add_argument("--json", action="store_true", help="print one JSON object; the rest goes to stderr")
    parser.add_argument("--version", action="version", version=foldwise.__version__)
    return parser


def _choose(arguments: argparse.Namespace) -> tuple[Callable[..., dict[str, Any]], dict[str, Any]]:
    if arguments.verb not in _VERBS:
        raise foldwise.InputError(f'There is no verb "{arguments.verb}".', suggest(arguments.verb, _VERBS))
    verb = getattr(foldwise, arguments.verb)
    if not arguments.config and "config" in inspect.signature(verb).parameters:
        raise foldwise.InputError(
            f"foldwise {arguments.verb} needs a CONFIG.",
            f"Name one, as in `foldwise {arguments.verb} cassava`.",
        )
    options = {name: value for name, value in vars(arguments).items() if name in _OPTIONS}
    for name in options.keys() - inspect.signature(verb).parameters.keys():
        # `make folds shards train FOLD=0` hands the fold to each verb, and some serve every fold anyway.
        if name != "fold":
            raise foldwise.InputError(f"foldwise {arguments.verb} takes no --{name}.", "Leave it out.")
        del options[name]
    return verb, options


@contextmanager
def _stdout_to_stderr(enabled: bool) -> Iterator[None]:
    """Redirect the descriptor itself, so that C libraries and child processes follow."""
    if not enabled:
        yield
        return
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
