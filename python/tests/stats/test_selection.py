import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spdrf import SpdrfError
from spdrf.stats.selection import (
    balanced,
    capped_by,
    log_epsilon_for_share,
    pace_shares,
    take_best,
    with_repeats,
)
from spdrf.stats.wrong_labels import find_wrong_labels

scores = st.lists(st.floats(-200, 5, width=32), min_size=1, max_size=60).map(np.float32)
shares = st.floats(0.01, 1)


def select(log_likelihood, share, log_epsilon, **options):
    return take_best(log_likelihood, share, capped_by(log_likelihood, log_epsilon), **options)


@given(scores, shares)
def test_the_most_likely_are_selected_and_lambda_parts_them(log_likelihood, share):
    selection = select(log_likelihood, share, log_epsilon=-np.inf)
    assert selection.selected.sum() == max(1, round(share * len(log_likelihood)))
    assert (log_likelihood[selection.selected] + selection.threshold >= 0).all()
    assert (log_likelihood[~selection.selected] + selection.threshold <= 0).all()


@given(st.lists(st.integers(-900, 40), min_size=1, max_size=60, unique=True), st.floats(0, 0.9))
def test_capped_samples_stay_out_of_the_last_pace(tenths, capped_share):
    log_likelihood = np.float32(tenths) / 10
    log_epsilon = log_epsilon_for_share(log_likelihood, capped_share)
    selection = select(log_likelihood, 1.0, log_epsilon)
    assert selection.capped.sum() == min(round(capped_share * len(tenths)), len(tenths) - 1)
    assert np.array_equal(
        selection.selected, np.exp(np.float64(log_likelihood)) > np.exp(log_epsilon)
    )


def test_equal_scores_are_not_capped():
    assert log_epsilon_for_share(np.full(10, -3.0), 0.5) == -np.inf


def test_likelihoods_too_small_for_a_float_are_capped():
    log_likelihood = np.float32([-9000, -8000, -7000, -6000, -5000, -4000, *[-3] * 94])
    selection = select(log_likelihood, 1, log_epsilon_for_share(log_likelihood, 0.01))
    assert list(selection.capped) == [True] + [False] * 99
    assert np.array_equal(selection.selected, ~selection.capped)


def test_a_cap_that_excludes_all_is_an_error():
    with pytest.raises(SpdrfError, match="caps every"):
        select(np.float32([-3, -4]), 0.5, np.log(0.5))


@given(shares, shares)
def test_shares_rise_to_one(first, step):
    paces = pace_shares(first, step)
    assert paces[-1] == 1
    assert all(0 < rise <= step * 1.001 for rise in np.diff(paces))


def test_the_published_schedules():
    assert pace_shares(0.1, 0.1) == [tenth / 10 for tenth in range(1, 11)]
    assert len(pace_shares(0.5, 0.055556)) == 10


@given(scores, shares, st.floats(0, 1))
def test_soft_weights_fall_with_rank_and_select_the_same(log_likelihood, share, soft_share):
    hard, soft = (select(log_likelihood, share, -np.inf, soft_share=x) for x in (0, soft_share))
    assert np.array_equal(hard.selected, soft.selected)
    assert (np.diff(soft.weight[np.argsort(-log_likelihood, kind="stable")]) <= 0).all()
    assert (soft.weight[soft.selected] < 1).sum() == round(soft_share * soft.selected.sum())


def test_those_staying_come_first_unless_capped():
    log_likelihood, staying = np.float32([-1, -2, -3, -9]), np.array([False, False, True, True])
    selection = select(log_likelihood, 0.5, -5, staying=staying)
    assert list(selection.selected) == [True, False, True, False]


def test_only_selected_samples_are_repeated():
    selection = select(np.float32([-1, -2, -3, -4]), 0.5, -np.inf)
    assert list(with_repeats(selection, np.float32([1, 2, 9, 9]), 0.5).repeats) == [1, 2, 1, 1]


@given(st.floats(0, 0.4), st.integers(0, 99))
def test_the_share_of_wrong_labels_is_found(share, seed):
    random = np.random.default_rng(seed)
    predictions = random.uniform(5, 60, 3000)
    labels = ((np.sqrt(predictions) + random.laplace(0, 0.2, 3000)) ** 2).clip(0, 75)
    wrong = random.random(3000) < share
    labels[wrong] = random.uniform(0, 75, wrong.sum())
    found = find_wrong_labels(labels, predictions)
    assert found.share == pytest.approx(share, abs=0.04)
    selection = found.selection()
    assert selection.weight[~wrong].mean() > 0.75
    assert not selection.selected[wrong & (np.abs(labels - predictions) > 35)].any() or share < 0.1


@given(st.floats(0.2, 1), st.sampled_from([1e-2, 1, 1e3]))
def test_rare_labels_are_drawn_by_their_rarity(power, unit):
    labels = np.repeat([10.0, 60.0], [900, 100]) * unit
    repeats = balanced(select(np.zeros(1000), 1, -np.inf), labels, power).repeats
    assert len(set(repeats[:900])) == len(set(repeats[900:])) == 1
    assert repeats[-1] / repeats[0] == pytest.approx(9**power, abs=0.25)


@given(st.floats(0.2, 0.65), st.integers(0, 99))
def test_the_share_is_found_from_predictions_that_wrong_labels_have_shrunk(share, seed):
    random = np.random.default_rng(seed)
    ages = random.uniform(5, 60, 3000)
    labels = ((np.sqrt(ages) + random.laplace(0, 0.2, 3000)) ** 2).clip(0, 75)
    wrong = random.random(3000) < share
    labels[wrong] = random.uniform(0, 75, wrong.sum())
    found = find_wrong_labels(labels, (1 - share) * ages + share * 37.5)
    assert found.share == pytest.approx(share, abs=0.06)
