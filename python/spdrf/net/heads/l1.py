"""One linear output and its mean absolute error: a yardstick for the forest."""

from spdrf.net import nets
from spdrf.net.backend import Message, Parameters
from spdrf.net.heads import Head, without_forest
from spdrf.stats.scores import Target, Values

OUTPUT, AGE = "spdrf/output", "spdrf/age"


class L1(Head):
    def attach(self, net: Message) -> Message:
        net, features, label, weight = without_forest(net)
        one_output = {"num_output": 1, "weight_filler": {"type": "xavier"}}
        output = nets.add(net, "output", "InnerProduct", features, inner_product_param=one_output)
        age = nets.add(net, "age", "Reshape", output, reshape_param={"shape": {"dim": [-1]}})
        error = nets.add(net, "error", "Eltwise", age, label, eltwise_param={"coeff": [1, -1]})
        loss = nets.add(net, "distance", "AbsVal", error)
        if weight:
            product = {"operation": "PROD"}
            loss = nets.add(net, "weighted", "Eltwise", loss, weight, eltwise_param=product)
        mean = {"operation": "MEAN"}
        nets.add(net, "loss", "Reduction", loss, reduction_param=mean, loss_weight=[1])
        return net

    def add_scores(self, net: Message, median: bool, label: str) -> dict[str, str]:
        return {"age": AGE}

    def target(self, labels: Values, square_root: bool) -> Target:
        return Target.square_root(labels) if square_root else Target.standardised(labels)

    def carry_over(
        self, net: Message, loaded: Parameters, old: Target, new: Target, labels: Values
    ) -> Parameters:
        if OUTPUT not in loaded or old.root or new.root:
            return super().carry_over(net, loaded, old, new, labels)
        slope, bias = loaded[OUTPUT]
        rescaled = slope * old.unit / new.unit, new.of(old.label(bias))
        return loaded | {OUTPUT: [x.astype(slope.dtype) for x in rescaled]}


HEAD = L1()
