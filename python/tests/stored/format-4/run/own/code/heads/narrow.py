from spdrf.net.heads import add
from spdrf.net.heads.forest import Forest


class Narrow(Forest):
    settings = {"penalty": 0.01}

    def attach(self, net):
        forest, moments = ["routing", "leaves"], ["forest_mean", "forest_variance"]
        net.layer.add(name="moments", type="ForestPrediction", bottom=forest, top=moments)
        product, mean = {"operation": "PROD"}, {"operation": "MEAN"}
        loss = add(net, "spread", "Eltwise", "forest_variance", "weight", eltwise_param=product)
        penalty = [self.settings["penalty"]]
        add(net, "penalty", "Reduction", loss, reduction_param=mean, loss_weight=penalty)
        return net


HEAD = Narrow()
