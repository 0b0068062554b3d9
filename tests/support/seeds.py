"""The seeds of the random simulations. Set SIMULATION_SEEDS to try another number of them."""

import os

import pytest


def seed_count(usual):
    return int(os.environ.get("SIMULATION_SEEDS", usual))


def seeds(count, quick):
    """Returns seeds as parameters of a test. All but the first `quick` are marked as slow."""
    return [pytest.param(seed, marks=[] if seed < quick else [pytest.mark.slow]) for seed in range(count)]
