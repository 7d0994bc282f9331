"""Deep label distribution learning (Gao et al., 2017), the field's usual baseline.

A softmax over bins of the label learns a Gaussian around each label, and predicts its expectation.
"""

import math

import numpy as np

from spdrf.net import nets
from spdrf.net.backend import Message
from spdrf.net.heads import Head, without_forest
from spdrf.stats.scores import Target, Values

# The training labels span the bins but for a margin, which lets the extremes be predicted.
BINS, MARGIN = 128, 10
# In bins. Over ages 0 to 70 the first is two years.
LABEL_SPREAD, DENSITY_SPREAD = 3.0, 0.6
LOGITS, CHANCES = "spdrf/logits", "spdrf/chances"


class Dldl(Head):
    has_distribution = True

    def attach(self, net: Message) -> Message:
        net, features, label, weight = without_forest(net)
        outputs = {"num_output": BINS, "weight_filler": {"type": "xavier"}}
        # Decay would leave some chance in far bins, which drags the expectation to the middle.
        free = [{"decay_mult": 0}] * 2
        nets.add(net, "logits", "InnerProduct", features, inner_product_param=outputs, param=free)
        nets.add(net, "chances", "Softmax", LOGITS)
        wanted = _around(net, "wanted", label, LABEL_SPREAD)
        loss = _dot(net, "cross-entropy", wanted, _log(net, "learnt", CHANCES), -1)
        if weight:
            loss = _product(net, "weighted", loss, weight)
        mean = {"operation": "MEAN"}
        nets.add(net, "loss", "Reduction", loss, reduction_param=mean, loss_weight=[1])
        return net

    def add_scores(self, net: Message, median: bool, label: str) -> dict[str, str]:
        zero = nets.add(net, "zero", "Reduction", CHANCES, reduction_param={"axis": 1, "coeff": 0})
        bins = _counting_from(net, "bins", zero)
        mean = _dot(net, "mean", CHANCES, bins)
        offsets = _counting_from(net, "offsets", _power(net, "minus-mean", mean, scale=-1))
        variance = _dot(net, "variance", CHANCES, _product(net, "squares", offsets, offsets))
        density = _dot(net, "density", CHANCES, _around(net, "near", label, DENSITY_SPREAD))
        return {
            "age": mean,
            "mean": mean,
            "variance": variance,
            "log_likelihood": _log(net, "log-likelihood", density),
            "entropy": _dot(net, "entropy", CHANCES, _log(net, "scored", CHANCES), -1),
        }

    def target(self, labels: Values, square_root: bool) -> Target:
        if square_root:
            origin = Target.square_root(labels).origin
            return Target(origin, (float(labels.max()) - origin) / (BINS - MARGIN) ** 2, root=True)
        unit = (float(np.ptp(labels)) or 1.0) / (BINS - 1 - 2 * MARGIN)
        return Target(float(labels.min()) - MARGIN * unit, unit)


def _counting_from(net: Message, name: str, first: str) -> str:
    """N x BINS, by doubling, since no stock layer without parameters counts."""
    column = {"shape": {"dim": [-1, 1]}}
    counts = nets.add(net, f"{name}/1", "Reshape", first, reshape_param=column)
    for have in (2**power for power in range(int(math.log2(BINS)))):
        later = _power(net, f"{name}/plus-{have}", counts, shift=have)
        counts = nets.add(net, f"{name}/{2 * have}", "Concat", counts, later)
    return counts


def _around(net: Message, name: str, label: str, spread: float) -> str:
    offsets = _counting_from(net, name, _power(net, f"{name}/minus", label, scale=-1))
    squares = _product(net, f"{name}/squares", offsets, offsets)
    exponents = _power(net, f"{name}/exponents", squares, scale=-0.5 / spread**2)
    # Far bins would be denormal numbers, which are slow.
    above = nets.add(
        net, f"{name}/above", "ReLU", _power(net, f"{name}/raised", exponents, shift=40)
    )
    return nets.add(net, name, "Softmax", above)


def _power(net: Message, name: str, x: str, **settings: float) -> str:
    return nets.add(net, name, "Power", x, power_param=settings)


def _log(net: Message, name: str, x: str) -> str:
    return nets.add(net, name, "Log", x, log_param={"shift": 1e-20})


def _product(net: Message, name: str, x: str, y: str) -> str:
    return nets.add(net, name, "Eltwise", x, y, eltwise_param={"operation": "PROD"})


def _dot(net: Message, name: str, x: str, y: str, factor: float = 1) -> str:
    terms = _product(net, f"{name}/terms", x, y)
    return nets.add(net, name, "Reduction", terms, reduction_param={"axis": 1, "coeff": factor})


HEAD = Dldl()
