"""What the driver asks of a head. It asks only while it trains: a run stores the answers."""

from abc import ABC, abstractmethod

from spdrf.base.plugins import Plugin
from spdrf.net import nets
from spdrf.net.backend import Message, Parameters
from spdrf.stats.scores import Target, Values


class Head(Plugin, ABC):
    """Puts a loss on a recipe's features, and says which blobs are the scores.

    Attributes:
        has_distribution: Whether `add_scores` also gives a mean, a variance, an entropy and a
            log_likelihood. Ranking by likelihood, the cap and `predict --draw` need those.
        settings: Its own numbers, with their defaults. A method's `setting` changes them.
    """

    has_distribution = False

    @abstractmethod
    def attach(self, net: Message) -> Message:
        """Add the head and its loss.

        Args:
            net: A copy of the recipe's NetParameter, with its forest.

        Returns:
            The net to train.
        """

    @abstractmethod
    def add_scores(self, net: Message, median: bool, label: str) -> dict[str, str]:
        """Add any layers that only scoring needs.

        Args:
            net: What `attach` returned, in the TEST phase and without its losses.
            median: Whether the method predicts the median, and not the mean.
            label: The blob of labels. The prediction may not depend on it.

        Returns:
            The blob for "age" and, with a distribution, for each other field of Scores. Each has
            one value a sample, in the target's units.
        """

    def target(self, labels: Values, square_root: bool) -> Target:
        """Choose the scale on which the net learns.

        Args:
            labels: Those of the training samples.
            square_root: Whether the method asks for their root.
        """
        return Target.square_root(labels) if square_root else Target.plain(labels)

    def carry_over(
        self, net: Message, loaded: Parameters, old: Target, new: Target, labels: Values
    ) -> Parameters:
        """Suit starting weights to a new scale. By default the head's own then start anew.

        Args:
            net: What `attach` returned, in the TRAIN phase.
            loaded: Each layer's blobs in the starting weights, by the layer's name.
            old: The scale on which those learnt.
            new: The scale on which the net will learn.
            labels: Those of the training samples.
        """
        return {name: x for name, x in loaded.items() if old == new or "spdrf/" not in name}


def without_forest(net: Message) -> tuple[Message, str, str, str]:
    """Clear the way for a head that takes the forest's place.

    Args:
        net: A recipe's net.

    Returns:
        The net without the forest's layers, and its blobs of features, labels and sample weights.
    """
    kinds = nets.ROUTING, nets.LOSS, nets.PREDICTION
    weight = "".join(nets.layers_of(net, nets.LOSS)[0].bottom[3:4])  # A stored run may lack it.
    rest = nets.with_layers(net, [layer for layer in net.layer if layer.type not in kinds])
    return rest, nets.features_of(net), nets.label_of(net), weight
