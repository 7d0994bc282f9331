"""What the driver asks of a head."""

from abc import ABC, abstractmethod

from spdrf.net import nets
from spdrf.net.backend import Message, Parameters
from spdrf.net.onnx_call import Call
from spdrf.stats.scores import Target, Values


class Head(ABC):
    # Whether `add_scores` gives a variance and, with labels, an entropy and a log-likelihood.
    # Ranking, the cap, and the density that `predict --draw` shows all follow from those.
    has_distribution = False

    @abstractmethod
    def attach(self, net: Message) -> Message:
        """A recipe's net, with this head and its loss on `nets.features_of(net)`."""

    @abstractmethod
    def add_scores(self, net: Message, median: bool, label: str | None) -> dict[str, str]:
        """Add the layers that score to a TEST net, and name the blob for each field of Scores.

        Each blob has one value a sample, in the target's units. Only "age" is required.
        """

    def target(self, labels: Values, square_root: bool) -> Target:
        """The scale on which it learns these training labels."""
        return Target.square_root(labels) if square_root else Target()

    def carry_over(
        self, net: Message, loaded: Parameters, old: Target, new: Target, labels: Values
    ) -> Parameters:
        """Starting parameters that learnt on `old`, made to suit `new`, or without the head's."""
        return {name: x for name, x in loaded.items() if old == new or "spdrf/" not in name}

    def export(self, call: Call) -> list[str] | None:
        """The tops, in ONNX, of a layer that is not among Caffe's own."""
        return None

    def gaussians(self, net: Message, parameters: Parameters) -> tuple[Values, Values] | None:
        """Means and variances for a report to draw, if the head is a mixture."""
        return None


def without_forest(net: Message) -> tuple[Message, str, str, str]:
    """For a head that takes its place: the net, and its features, labels and sample weights."""
    kinds = nets.ROUTING, nets.LOSS, nets.PREDICTION
    weight = "".join(nets.layers_of(net, nets.LOSS)[0].bottom[3:4])  # A stored run may lack it.
    rest = nets.with_layers(net, [layer for layer in net.layer if layer.type not in kinds])
    return rest, nets.features_of(net), nets.label_of(net), weight
