"""The forest's layers against the formulas, written out plainly and with none of their code."""

import math

import numpy as np
import pytest
from google.protobuf import text_format

from spdrf.net import backend

SAMPLES, FEATURES, TREES, DEPTH = 9, 10, 3, 4
LEAVES, EPSILON, LEAST_MASS, FLOOR_SHARE = 2 ** (DEPTH - 1), 0.006, 0.3, 0.2
NET = f"""force_backward: true state {{ phase: TRAIN }}
    layer {{ name: "in" type: "Input" top: "features" top: "label" top: "weight" input_param {{
        shape {{ dim: [{SAMPLES}, {FEATURES}] }}
        shape {{ dim: {SAMPLES} }} shape {{ dim: {SAMPLES} }} }} }}
    layer {{ name: "forest" type: "ForestRouting" bottom: "features" top: "routing" top: "leaves"
        forest_param {{ trees: {TREES} depth: {DEPTH} }} }}
    layer {{ name: "scores" type: "ForestPrediction" bottom: "routing" bottom: "leaves"
        bottom: "label" top: "mean" top: "variance" top: "entropy" top: "log_likelihood" }}
    layer {{ name: "loss" type: "CappedLikelihoodLoss" bottom: "routing" bottom: "leaves"
        bottom: "label" bottom: "weight" top: "loss" capped_likelihood_param {{
        epsilon: {EPSILON} leaf_update_batches: 1 leaf_update_iterations: 1
        min_leaf_mass: {LEAST_MASS} min_std_share: {FLOOR_SHARE} }} }}"""


def reach_of(features, index):
    """Samples x trees x leaves, by walking down to each leaf."""
    reach = np.ones((SAMPLES, TREES, LEAVES))
    for sample, tree, leaf in np.ndindex(reach.shape):
        node = 0
        for turn in format(leaf, f"0{DEPTH - 1}b"):
            left = 1 / (1 + math.exp(-features[sample, index[tree, node]]))
            reach[sample, tree, leaf] *= left if turn == "0" else 1 - left
            node = 2 * node + 1 + int(turn)
    return reach


@pytest.mark.parametrize("seed", range(5))
def test_scores_loss_gradient_and_leaf_update(seed):
    random = np.random.default_rng(seed)
    features, labels = random.normal(0, 2, (SAMPLES, FEATURES)), random.uniform(0, 90, SAMPLES)
    weights = random.uniform(0, 2, SAMPLES)
    means, variances = random.uniform(10, 60, (2, TREES, LEAVES))
    net = backend.make_net(text_format.Parse(NET, backend.proto.NetParameter()), seed)
    index = net.params["forest"][0].data.astype(int)
    net.params["forest"][1].data[...] = means, variances
    found = net.forward(features=features, label=labels, weight=weights)
    gradient = net.backward()["features"]

    y = labels[:, None, None]
    normal = np.exp(-((y - means) ** 2) / (2 * variances)) / np.sqrt(math.tau * variances)
    reach = reach_of(features, index)
    likelihood = (reach * normal).sum(2).mean(1)
    mean = (reach * means).sum(2).mean(1)
    kept = weights * (likelihood > EPSILON)
    assert 0 < np.count_nonzero(kept) < SAMPLES

    def loss(at):
        return -(kept * np.log((reach_of(at, index) * normal).sum(2).mean(1))).mean()

    expected = {
        "mean": mean,
        "variance": (reach * (variances + means**2)).sum(2).mean(1) - mean**2,
        "entropy": (reach * (np.log(math.tau * variances) + 1) / 2).sum(2).mean(1),
        "log_likelihood": np.log(likelihood),
        "loss": loss(features),
    }
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, rel=1e-4), name
    for nudge in 1e-6 * np.eye(features.size).reshape(-1, *features.shape):
        slope = (loss(features + nudge) - loss(features - nudge)) / 2e-6
        assert gradient[nudge > 0].item() == pytest.approx(slope, abs=1e-5)

    shares = kept[:, None, None] * reach * normal / (reach * normal).sum(2, keepdims=True)
    mass = shares.sum(0)
    new_means = (shares * y).sum(0) / mass
    spreads = np.maximum(
        (shares * (y - new_means) ** 2).sum(0) / mass, FLOOR_SHARE**2 * labels.var()
    )
    assert 0 < (mass >= LEAST_MASS).mean() < 1
    updated = np.where(mass >= LEAST_MASS, [new_means, spreads], [means, variances])
    assert net.params["forest"][1].data == pytest.approx(updated, rel=1e-3)
