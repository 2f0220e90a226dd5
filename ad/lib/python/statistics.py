"""The `statistics` module, whose own source computes with exact fractions."""

from __future__ import annotations

import math
import statistics
from typing import Any

import numpy as np

from ad.trace.registry import implements


def _sample(data: Any, least: int) -> Any:
    items = list(data)
    if len(items) < least:
        raise statistics.StatisticsError("there are too few data points")
    return items


def _like(items: Any, value: Any) -> Any:
    """`value` as the type of the items. For Python's ints that is a float, unless it is whole."""
    if isinstance(items[0], np.generic):
        return type(items[0])(value)
    return int(value) if isinstance(sum(items), int) and value % 1 == 0 else float(value)


@implements("statistics.fmean")
def fmean(data: Any, weights: Any = None) -> Any:
    items = _sample(data, 1)
    if weights is None:
        return math.fsum(items) / len(items)
    weights = list(weights)
    if len(weights) != len(items) or (total := math.fsum(weights)) == 0:
        raise statistics.StatisticsError("the weights must match the data, and not sum to zero")
    return math.fsum([x * w for x, w in zip(items, weights)]) / total


@implements("statistics.mean")
def mean(data: Any) -> Any:
    items = _sample(data, 1)
    return _like(items, fmean(items))


@implements("statistics.median")
def median(data: Any) -> Any:
    items = sorted(_sample(data, 1))
    middle = len(items) // 2
    return items[middle] if len(items) % 2 else (items[middle - 1] + items[middle]) / 2


def _spread(items: Any, centre: Any, lost: int) -> Any:
    """The sum of squared deviations, over the number of items less `lost`."""
    x = np.array(items, float)
    deviations = x - (fmean(items) if centre is None else centre)
    return np.sum(deviations * deviations) / (len(items) - lost)


@implements("statistics.variance")
def variance(data: Any, xbar: Any = None) -> Any:
    items = _sample(data, 2)
    return _like(items, _spread(items, xbar, 1))


@implements("statistics.pvariance")
def pvariance(data: Any, mu: Any = None) -> Any:
    items = _sample(data, 1)
    return _like(items, _spread(items, mu, 0))


@implements("statistics.stdev")
def stdev(data: Any, xbar: Any = None) -> Any:
    return math.sqrt(_spread(_sample(data, 2), xbar, 1))


@implements("statistics.pstdev")
def pstdev(data: Any, mu: Any = None) -> Any:
    return math.sqrt(_spread(_sample(data, 1), mu, 0))
