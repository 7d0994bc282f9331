from spdrf.net.heads import add
from spdrf.net.heads.forest import Forest


class Narrow(Forest):
    settings = {"penalty": 0.001}

    def attach(self, net):
        forest, moments = ["routing", "leaves"], ["forest_mean", "forest_variance"]
        net.layer.add(name="moments", type="ForestPrediction", bottom=forest, top=moments)
        error = add(net, "error", "Eltwise", moments[0], "label", eltwise_param={"coeff": [1, -1]})
        square = add(net, "square", "Power", error, power_param={"power": 2})
        both = add(net, "both", "Eltwise", square, moments[1])
        loss = add(net, "weighted", "Eltwise", both, "weight", eltwise_param={"operation": "PROD"})
        mean, penalty = {"operation": "MEAN"}, [self.settings["penalty"]]
        add(net, "penalty", "Reduction", loss, reduction_param=mean, loss_weight=penalty)
        return net


HEAD = Narrow()
