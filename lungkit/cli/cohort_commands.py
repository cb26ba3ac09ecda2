"""`lungkit evaluate` and `lungkit train`."""

import inspect
from argparse import REMAINDER, ArgumentParser
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lungkit.cli.options import add_jobs, add_output, validate_output_path

#: For each TASK: the task of `lk.evaluate`, lungkit's own method, and that method's arguments.
EVALUATIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "denoise": ("denoise", "lungkit.denoising:remove_impulses", {}),
    "tumor": ("masks", "lungkit.tumors:segment_tumor", {}),
    "lungs": ("masks", "lungkit.lungs:segment_lungs", {}),
    "tissues": ("tissues", "lungkit.tissues:cluster_tissues", {"n_clusters": 3}),
    "ribs": ("ribs", "lungkit.ribs:suppress_ribs", {}),
    # Without a threshold, the detections give the whole FROC curve.
    "nodules": ("nodules", "lungkit.nodules:detect_nodules", {"threshold": float("-inf")}),
}
#: For each TASK: the module that has `add_options` and `train`.
TRAINING_MODULES = {
    "tumor": "lungkit.tumors.train",
    "tumor_unet": "lungkit.tumors.train_unet",
    "lungs": "lungkit.lungs.train",
    "ribs": "lungkit.ribs.train",
    "nodules": "lungkit.nodules.train",
}


def add_commands(commands: Any) -> None:
    """Add both commands to the subparsers `commands`."""
    parser = commands.add_parser("evaluate", help="score a method on a cohort")
    parser.add_argument("task", choices=EVALUATIONS)
    parser.add_argument("source", metavar="COHORT", help="a bundled cohort, or a labeled directory")
    parser.add_argument(
        "--method",
        action="append",
        dest="methods",
        metavar="METHOD",
        help="FILE.py:FUNCTION, MODULE:FUNCTION, or one of lungkit's, such as unet; repeatable",
    )
    parser.add_argument("--model", help="a file from `lungkit train`, for lungkit's method")
    parser.add_argument("--click", choices=("auto", "center", "off-center", "none"), default="auto")
    parser.add_argument("--click-count", type=int, default=1, help="simulated clicks (default: 1)")
    parser.add_argument("--noise", type=float, help="fraction of noisy pixels (default: 0.1)")
    add_jobs(parser)
    add_output(parser, "the table to write (default: TASK_COHORT.csv)")
    parser.set_defaults(run=evaluate_cohort)

    parser = commands.add_parser("train", help="retrain a model on cohorts")
    parser.add_argument("task", choices=TRAINING_MODULES)
    parser.add_argument("arguments", nargs=REMAINDER, help="see TASK --help")
    parser.set_defaults(run=train_model)


def evaluate_cohort(
    task: str,
    source: str,
    methods: list[str] | None,
    model: str | None,
    click: str,
    out: Path | None,
    overwrite: bool,
    **options: Any,
) -> int:
    """Call `lk.evaluate`, write its table and print its report."""
    from lungkit.cohorts import load_cohort
    from lungkit.cohorts.commands import has_errors, write_report
    from lungkit.cohorts.evaluation import evaluate

    functions = _load_functions(task, methods or [""], model)
    cohort = load_cohort(source)
    out = validate_output_path(out or Path(f"{task}_{cohort.name}.csv"), overwrite)
    options |= {"task": EVALUATIONS[task][0], "click": None if click == "none" else click}
    report = evaluate(functions, cohort, **options)
    if report.results:
        out = write_report(report, out)
        print(f"{report}\nWrote {out}")
    return int(has_errors(report)) if report.is_complete else 130


def train_model(task: str, arguments: list[str]) -> int:
    """Parse the options of the task's training module, and call its `train`."""
    from lungkit.cohorts import load_cohort
    from lungkit.cohorts.commands import train_to_file

    module = import_module(TRAINING_MODULES[task])
    parser = ArgumentParser(prog=f"lungkit train {task}", description=module.__doc__)
    parser.add_argument("cohorts", nargs="+", help="bundled cohorts, or labeled directories")
    parser.add_argument("--seed", type=int, default=0)
    add_output(parser, f"the model to write (default: {task}.npz)")
    module.add_options(parser)
    options = vars(parser.parse_args(arguments))
    cohorts = [load_cohort(source) for source in options.pop("cohorts")]
    out = validate_output_path(options.pop("out") or Path(f"{task}.npz"), options.pop("overwrite"))
    out, skipped_count = train_to_file(partial(module.train, cohorts, **options), out)
    print(
        f"Wrote {out}, without {skipped_count} skipped cases." if skipped_count else f"Wrote {out}"
    )
    return 1 if skipped_count else 0


def _load_functions(task: str, methods: list[str], model: str | None) -> dict[str, Any]:
    """Return each --method by its short name or, if that is not unique, by its full name."""
    from lungkit.cohorts.commands import import_function

    if model is not None and all(":" in method for method in methods):
        raise ValueError("--model is for lungkit's own method, but no --method names one.")
    short_names = [method.rpartition(":")[2] or "lungkit" for method in methods]
    functions = {}
    for method, short_name in zip(methods, short_names, strict=True):
        name = short_name if short_names.count(short_name) == 1 else method
        if ":" in method:
            functions[name] = import_function(method)
        elif method.endswith(".py"):
            raise ValueError(f"Write --method as FILE.py:FUNCTION, not {method!r}.")
        else:
            functions[name] = _bind_own_method(task, method=method or None, model=model)
    return functions


def _bind_own_method(task: str, **options: str | None) -> Callable[..., Any]:
    """Return lungkit's method for `task`, with the `options` that are not None."""
    _, address, arguments = EVALUATIONS[task]
    function = resolve_name(address)
    options = {name: value for name, value in options.items() if value is not None}
    for name, value in options.items():
        if name not in inspect.signature(function).parameters:
            raise ValueError(f"--{name} {value} does not apply to {function.__name__}.")
    return partial(function, **arguments, **options)
