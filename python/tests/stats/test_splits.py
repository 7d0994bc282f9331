import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from spdrf import SpdrfError
from spdrf.stats.splits import held_out_rows, linked_groups, with_label_noise

samples = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 200)), min_size=8, max_size=60)


@given(samples, st.sampled_from(["subject", "lopo", "random"]), st.integers(0, 9))
def test_no_person_or_photograph_is_on_both_sides(pairs, protocol, seed):
    subjects, photos = (np.array(column).astype(str) for column in zip(*pairs, strict=True))
    assume(linked_groups(subjects, photos).max() >= 2)
    arguments = protocol, None if protocol == "lopo" else 3, subjects, photos, seed
    folds = held_out_rows(*arguments)
    assert all(map(np.array_equal, folds, held_out_rows(*arguments)))
    for rows in folds:
        assert 0 < len(rows) < len(pairs)
        for keys in [photos] if protocol == "random" else [photos, subjects]:
            assert not set(keys[rows]) & set(np.delete(keys, rows))
    if protocol != "random":
        assert sorted(np.concatenate(folds)) == list(range(len(pairs)))


def test_unknown_people_are_not_one_person():
    folds = held_out_rows("subject", 2, [""] * 4, list("abcd"), 0)
    assert [len(rows) for rows in folds] == [2, 2]


@pytest.mark.parametrize(
    ("protocol", "folds", "subjects", "words"),
    [
        ("lopo", None, ["", "b"], "needs every face's person"),
        ("subject", 3, ["a", "b"], "needs 3 people"),
        ("subject", 1, ["a", "b"], "too few"),
        ("none", 2, ["a", "b"], "takes no number"),
    ],
)
def test_impossible_splits(protocol, folds, subjects, words):
    with pytest.raises(SpdrfError, match=words):
        held_out_rows(protocol, folds, subjects, ["x", "y"], 0)


@given(st.floats(0, 1), st.integers(0, 99))
def test_noise_touches_and_reveals_no_test_label(share, seed):
    labels = np.append(np.linspace(0.5, 9.5, 40), [-50, 99])
    training = np.arange(42) < 40
    noisy = with_label_noise(labels, training, share, seed)
    assert np.count_nonzero(noisy != labels) == round(share * 40)
    assert list(noisy[40:]) == [-50, 99]
    assert 0.5 <= noisy[:40].min() <= noisy[:40].max() <= 9.5
