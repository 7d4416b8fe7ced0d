"""95% confidence intervals: over episodes that are clustered by scene, and over training seeds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtr, stdtrit  # scipy.stats is much slower to import

INTERVAL_CAPTION = "Means over each arm's seeds, with 95% intervals where it has several."

_TAIL_PROBABILITY = 0.025
_MIN_TAIL_PROBABILITY = 1e-9  # betaincinv returns NaN far below this.
_MIN_MEAN = 1e-9  # Below this, the variance can underflow.
# The pseudo-observation's weight, in clusters; it is at least one episode. This value keeps the coverage
# above 93% in the most skewed population of tests/local_eval/test_statistics.py.
_PSEUDO_CLUSTER_WEIGHT = 0.1


class MeanCurve(NamedTuple):
    means: np.ndarray  # (P,); NaN at a point without a finite value
    margins: np.ndarray  # (P,) half-widths of the 95% intervals; NaN at a point with fewer than two values


def compute_mean_curve(values: ArrayLike) -> MeanCurve:
    """Average `values` (seeds, P) over the seeds, with Student's t intervals. Ignore non-finite values."""
    columns = np.asarray(values, float).T
    means = np.full(len(columns), np.nan)
    margins = np.full(len(columns), np.nan)
    for point_index, column in enumerate(columns):
        samples = column[np.isfinite(column)]
        if len(samples) > 0:
            means[point_index] = samples.mean()
        if len(samples) > 1:
            standard_error = samples.std(ddof=1) / len(samples) ** 0.5
            margins[point_index] = stdtrit(len(samples) - 1, 1 - _TAIL_PROBABILITY) * standard_error
    return MeanCurve(means, margins)


def compute_interval(
    values: np.ndarray, cluster_indices: np.ndarray, value_range: tuple[float, float] = (0, 1)
) -> tuple[float, float]:
    """Return the interval for the mean of `values` (N,), which are bounded by `value_range`.

    `cluster_indices` (N,) are consecutive from 0. Each bound is a quantile of a beta distribution, as in the
    Clopper-Pearson interval. Its variance is the delete-one-cluster jackknife's, and its tail probability is
    that of Student's t for the number of clusters.

    A sample often lacks the rare scene in which an agent fails, and its variance is then far too small. Each
    bound therefore includes a pseudo-observation at its own end of `value_range`.
    """
    minimum, maximum = value_range
    span = maximum - minimum
    if not cluster_indices.any():  # One cluster gives no variance estimate.
        return float(minimum), float(maximum)
    fractions = (values - minimum) / span
    lower = _compute_lower_bound(fractions, cluster_indices)
    upper = 1 - _compute_lower_bound(1 - fractions, cluster_indices)
    return minimum + span * lower, minimum + span * upper


def _compute_lower_bound(values: np.ndarray, cluster_indices: np.ndarray) -> float:
    """Return the lower confidence bound for `values` in [0, 1], given at least two clusters."""
    mean = float(values.mean())
    if mean < _MIN_MEAN:
        return 0.0
    episode_count = len(values)
    cluster_sizes = np.bincount(cluster_indices)
    cluster_totals = np.bincount(cluster_indices, values)
    jackknife_means = (values.sum() - cluster_totals) / (episode_count - cluster_sizes)
    jackknife_variance = (len(cluster_sizes) - 1) * np.mean((jackknife_means - mean) ** 2)
    variance = max(jackknife_variance, values.var() / episode_count)

    # Kish's effective count: clusters of unequal size are less informative than as many equal ones.
    effective_cluster_count = episode_count**2 / np.sum(cluster_sizes.astype(float) ** 2)
    pseudo_weight = max(_PSEUDO_CLUSTER_WEIGHT / effective_cluster_count, 1 / episode_count)
    shifted_mean = mean / (1 + pseudo_weight)
    variance += shifted_mean**2 * max(_PSEUDO_CLUSTER_WEIGHT / effective_cluster_count**2, episode_count**-2)

    sample_size = shifted_mean * (1 - shifted_mean) / variance
    tail_probability = ndtr(stdtrit(max(effective_cluster_count - 1, 1), _TAIL_PROBABILITY))
    tail_probability = max(tail_probability, _MIN_TAIL_PROBABILITY)
    bound = betaincinv(shifted_mean * sample_size, (1 - shifted_mean) * sample_size, tail_probability)
    return min(float(bound), mean)
