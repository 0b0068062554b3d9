"""The seeds of the random simulations.

Set SIMULATION_SEEDS to try another number of them, or SIMULATION_SEED to replay one.
"""

import os

import pytest


def seed_count(usual):
    return int(os.environ.get("SIMULATION_SEEDS", usual))


def seeds(count, quick=None, once_failed=()):
    """Returns seeds as parameters of a test. Those after the first `quick`, and those that once failed, are slow."""
    if chosen := os.environ.get("SIMULATION_SEED"):
        return [int(chosen)]
    quick = count if quick is None else quick
    first = [pytest.param(seed, marks=[] if seed < quick else [pytest.mark.slow]) for seed in range(count)]
    return [*first, *(pytest.param(seed, marks=pytest.mark.slow) for seed in once_failed)]
