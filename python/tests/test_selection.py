import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spdrf import SpdrfError
from spdrf.metrics import summarise
from spdrf.selection import epsilon_for_share, pace_shares, select

scores = st.lists(st.floats(-200, 5, width=32), min_size=1, max_size=60).map(np.float32)
shares = st.floats(0.01, 1)


@given(scores, shares)
def test_the_most_likely_are_selected_and_lambda_parts_them(log_likelihood, share):
    selection = select(log_likelihood, share, epsilon=0)
    assert selection.selected.sum() == max(1, round(share * len(log_likelihood)))
    assert (log_likelihood[selection.selected] + selection.threshold >= 0).all()
    assert (log_likelihood[~selection.selected] + selection.threshold <= 0).all()


@given(st.lists(st.integers(-900, 40), min_size=1, max_size=60, unique=True), st.floats(0, 0.9))
def test_capped_samples_stay_out_of_the_last_pace(tenths, capped_share):
    log_likelihood = np.float32(tenths) / 10
    epsilon = epsilon_for_share(log_likelihood, capped_share)
    selection = select(log_likelihood, 1.0, epsilon)
    assert selection.capped == min(round(capped_share * len(tenths)), len(tenths) - 1)
    assert np.array_equal(selection.selected, np.exp(np.float64(log_likelihood)) > epsilon)


def test_equal_scores_are_not_capped():
    assert epsilon_for_share(np.full(10, -3.0), 0.5) == 0


def test_likelihoods_too_small_for_a_float_are_capped():
    log_likelihood = np.float32([-5000, -4000, -3])
    assert select(log_likelihood, 1, epsilon_for_share(log_likelihood, 0.34)).selected[-1]


def test_a_cap_that_excludes_all_is_an_error():
    with pytest.raises(SpdrfError, match="caps every"):
        select(np.float32([-3, -4]), 0.5, epsilon=0.5)


@given(shares, shares)
def test_shares_rise_to_one(first, step):
    paces = pace_shares(first, step)
    assert paces[-1] == 1
    assert all(0 < rise <= step * 1.001 for rise in np.diff(paces))


def test_the_published_schedules():
    assert pace_shares(0.1, 0.1) == [tenth / 10 for tenth in range(1, 11)]
    assert len(pace_shares(0.5, 0.055556)) == 10


def test_an_error_of_exactly_five_counts():
    result = summarise(np.array([10.0, 20, 30, 40]), np.array([15.0, 14, 30, 41]))
    assert result == {"mae": 3, "cs5": 75, "n": 4}
    assert not math.isnan(sum(summarise(np.empty(0), np.empty(0)).values()))
