"""Resampling by patient: the bootstrap confidence interval, and the paired permutation test."""

import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data import Floats, Seed


def bootstrap_interval(
    statistic: Callable[[NDArray[np.intp]], Any],
    groups: ArrayLike,
    *,
    repeats: int = 1000,
    rng: Seed = 0,
) -> Floats:
    """Return the 95% percentile interval of a statistic, by resampling groups with replacement.

    Parameters
    ----------
    statistic : function
        Maps the indices of the resampled cases to a number, or to a sequence of numbers.
    groups : array
        The group, usually the patient, of each case. A group's cases are resampled together.
    repeats : int
        The number of resamples.
    rng : int or Generator

    Returns
    -------
    array
        The lower and the upper limit along the first axis; NaN if there is only one group.

    Examples
    --------
    >>> scores = np.array([0.5, 0.7, 0.9])
    >>> bootstrap_interval(lambda indices: scores[indices].mean(), ["ann", "ann", "bob"]).round(1)
    array([0.6, 0.9])
    """
    from pandas import factorize

    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, not {repeats}.")
    group_indices, unique_groups = factorize(np.asarray(groups))
    case_indices, group_count = np.arange(len(group_indices)), len(unique_groups)
    if group_count < 2:
        return np.full((2, *np.shape(statistic(case_indices))), np.nan)
    generator, values = np.random.default_rng(rng), []
    for _ in range(repeats):
        sample = generator.integers(group_count, size=group_count)
        multiplicities = np.bincount(sample, minlength=group_count)
        values.append(statistic(case_indices.repeat(multiplicities[group_indices])))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")  # such as sensitivity without nodules
        return np.asarray(np.nanpercentile(values, [2.5, 97.5], axis=0))


def paired_p_value(
    difference: Callable[[NDArray[np.bool_]], Any],
    groups: ArrayLike,
    *,
    repeats: int = 2000,
    rng: Seed = 0,
) -> Floats:
    """Return the two-sided p-value of a paired permutation test of two methods.

    If the methods are equally good, swapping their results on any group changes nothing. The
    p-value is the fraction of such swaps whose difference is at least as large as the observed one.

    Parameters
    ----------
    difference : function
        Maps a bool for each case, True where the methods are swapped, to the difference of their
        measures: a number, or a sequence of numbers.
    groups : array
        The group, usually the patient, of each case. A group's cases are swapped together.
    repeats : int
        The number of swaps, the observed one included. If there are no more, the test is exact.
    rng : int or Generator

    Returns
    -------
    array
        The p-value of each difference; NaN for one that is undefined after some swap.

    Examples
    --------
    >>> gains = np.array([0.1, 0.2, 0.3])
    >>> float(paired_p_value(lambda swapped: np.where(swapped, -gains, gains).mean(), [1, 2, 3]))
    0.25
    """
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    if 2 ** len(unique_groups) <= repeats:
        swaps = np.array(list(product([False, True], repeat=len(unique_groups))))
    else:
        swaps = np.random.default_rng(rng).random((repeats, len(unique_groups))) < 0.5
        swaps[0] = False
    sizes = np.abs([difference(swap[group_indices]) for swap in swaps])
    is_extreme = (sizes >= sizes[0]) | np.isclose(sizes, sizes[0], rtol=1e-9, atol=1e-12)
    is_defined = np.isfinite(sizes[0]) & ~np.isnan(sizes).any(axis=0)
    return np.where(is_defined, is_extreme.mean(axis=0), np.nan)
