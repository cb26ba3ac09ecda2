"""PSO and TLBO beside mealpy and pyswarms, at equal evaluations on standard test functions."""

from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.harness import Row
from lungkit.data import Floats
from lungkit.optimizers import Search, pso, tlbo

DIMENSIONS, POPULATION, BUDGET, SEEDS = 10, 30, 6030, range(25)
Function = Callable[[Floats], Any]


def sphere(x: Floats) -> Any:
    return (x**2).sum(axis=-1)


def rastrigin(x: Floats) -> Any:
    return (x**2 - 10 * np.cos(2 * np.pi * x) + 10).sum(axis=-1)


def rosenbrock(x: Floats) -> Any:
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(axis=-1)


def ackley(x: Floats) -> Any:
    envelope = 20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=-1)))
    return 20 + np.e - envelope - np.exp(np.cos(2 * np.pi * x).mean(axis=-1))


HALF_WIDTHS: dict[Function, float] = {
    sphere: 5.12,
    rastrigin: 5.12,
    rosenbrock: 2.048,
    ackley: 32.768,
}


def build_rows(size: int) -> Iterator[Row]:
    """Yield a row per optimizer and function. There is no image here, so only at 256 px."""
    if size != 256:
        return
    for function in HALF_WIDTHS:
        peers: dict[Callable[..., Search], dict[str, Callable[..., float]]] = {
            pso: {"mealpy": partial(_run_mealpy, "PSO"), "pyswarms": _run_pyswarms},
            tlbo: {"mealpy": partial(_run_mealpy, "TLBO")},
        }
        for optimizer, others in peers.items():
            yield Row(
                f"{optimizer.__name__.upper()} on {function.__name__}, {len(SEEDS)} seeds",
                partial(_compute_median_optimum, partial(_run_lungkit, optimizer), function),
                {
                    name: partial(_compute_median_optimum, run, function)
                    for name, run in others.items()
                },
                float,
                "median optimum, lower is better",
            )


def _compute_median_optimum(
    run: Callable[[Function, Floats, int], float], function: Function
) -> float:
    half_width = np.full(DIMENSIONS, HALF_WIDTHS[function])
    # The optimum is moved off the origin, toward which TLBO is biased.
    shift = 0.3 * half_width * np.cos(np.arange(DIMENSIONS))
    return float(
        np.median([run(lambda x: function(x - shift), half_width, seed) for seed in SEEDS])
    )


def _run_lungkit(
    optimizer: Callable[..., Search], function: Function, half_width: Floats, seed: int
) -> float:
    bounds = np.column_stack([-half_width, half_width])
    return optimizer(function, bounds, size=POPULATION, budget=BUDGET, tolerance=0, rng=seed).value


def _run_mealpy(name: str, function: Function, half_width: Floats, seed: int) -> float:
    from mealpy import PSO, TLO, FloatVar

    steps = BUDGET // POPULATION - 1
    model = (
        PSO.OriginalPSO(steps, POPULATION)
        if name == "PSO"
        else TLO.OriginalTLO(steps // 2, POPULATION)
    )
    problem = {
        "obj_func": function,
        "bounds": FloatVar(-half_width, half_width),
        "minmax": "min",
        "log_to": None,
    }
    return float(model.solve(problem, seed=seed).target.fitness)


def _run_pyswarms(function: Function, half_width: Floats, seed: int) -> float:
    np.random.seed(seed)  # noqa: NPY002 (pyswarms draws from the global generator)
    # pyswarms writes a log file to the working directory.
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, chdir(directory):
        from pyswarms.single import GlobalBestPSO

        options = {"w": 0.7298, "c1": 1.49618, "c2": 1.49618}
        swarm = GlobalBestPSO(POPULATION, DIMENSIONS, options, bounds=(-half_width, half_width))
        return float(swarm.optimize(function, BUDGET // POPULATION, verbose=False)[0])
