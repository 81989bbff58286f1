"""Whether one method's error differs from another's by more than chance."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from scipy import stats


@dataclass(frozen=True)
class Difference:
    """Of two errors, with an interval."""

    mean: float
    low: float
    high: float
    seeds: int
    rows: int  # held out in one run

    @property
    def verdict(self) -> str:
        if self.seeds > 1 and (self.high < 0 or self.low > 0):
            return "better" if self.high < 0 else "worse"
        return "no clear difference"


def paired_difference(
    by_seed: Sequence[float], by_row: Sequence[pd.Series], unit: float, comparisons: int
) -> Difference:
    """The luck of the seeds and the luck of the held-out rows add up.

    Args:
        by_seed: the difference of the two errors under each seed.
        by_row: under each seed, each held-out sample's own difference, whose mean is the whole.
        unit: the difference where only one method is wrong on a sample; 0 for a regression.
        comparisons: how many are made. All of their intervals hold with a chance of 95%.
    """
    seeds, mean = len(by_seed), statistics.fmean(by_seed)
    # A sample that several seeds hold out brings the same luck to each, so it counts once.
    shares = pd.concat([(rows - rows.mean()) / (seeds * len(rows)) for rows in by_row])
    sums = shares.groupby(level=0).sum()
    # Where n rows all agree, the interval still reaches 3 / n, by the rule of three.
    of_rows = float((sums**2).sum()) + (1.5 * unit / len(sums)) ** 2
    of_seeds = statistics.variance(by_seed) / seeds if seeds > 1 else 0
    # Each variance has its own quantile: pooled, that of a few seeds would count as known.
    quantiles = stats.t.isf(0.025 / comparisons, [max(len(sums) - 1, 1), max(seeds - 1, 1)])
    reach = math.sqrt(quantiles**2 @ [of_rows, of_seeds])
    return Difference(mean, mean - reach, mean + reach, seeds, len(by_row[0]))
