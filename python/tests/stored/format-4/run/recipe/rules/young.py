from spdrf.rules import Rule, take_best


class Young(Rule):
    def select(self, evidence):
        return take_best(-evidence.labels, evidence.share)


RULE = Young()
