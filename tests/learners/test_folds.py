"""Properties of the folds, for any strata and clusters."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cmcstats.learners.folds import Folds, assign_folds
from cmcstats.papers.split_folds import Split

PEOPLE = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=1, max_size=120)
N_FOLDS, SEEDS = st.integers(2, 7), st.integers(0, 2**31)


@given(PEOPLE, N_FOLDS, SEEDS)
def test_folds_are_even_overall_and_within_strata(people, n_folds, seed):
    strata = np.array(people)[:, 0]
    labels = assign_folds(strata, None, n_folds, seed)
    for rows in (strata >= 0, *(strata == stratum for stratum in range(4))):
        assert np.ptp(np.bincount(labels[rows], minlength=n_folds)) <= 1


@given(PEOPLE, N_FOLDS, SEEDS)
def test_clusters_stay_whole_and_are_spread_evenly(people, n_folds, seed):
    strata, clusters = np.array(people).T
    pairs = np.unique([clusters, assign_folds(strata, clusters, n_folds, seed)], axis=1)
    assert pairs.shape[1] == len(set(clusters))
    assert np.ptp(np.bincount(pairs[1], minlength=n_folds)) <= 1


@given(st.lists(st.integers(0, 2), min_size=3))
def test_no_model_trains_or_calibrates_on_the_people_it_predicts(labels):
    crossed, split = Folds.cross_fitting(np.array(labels)), Split.of(np.array(labels))
    for folds in (crossed, split):
        for fold, training in enumerate(folds.training):
            assert not training[folds.labels == fold].any()
    for fold in range(len(crossed)):
        assert not crossed.calibration_rows(fold)[crossed.labels == fold].any()
    assert (1 * split.training[0] + split.scoring + split.calibrating == 1).all()
