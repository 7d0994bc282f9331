"""The data and starting weights of a command's runs, each loaded once for all of them."""

from dataclasses import replace

from spdrf.data.loading import Loader
from spdrf.net.pretrained import Pretrained
from spdrf.run.data_split import DataSplit
from spdrf.run.options import Options
from spdrf.run.starting_weights import read_starting_weights


class Inputs:
    def __init__(self) -> None:
        self._weights: dict[tuple[str, str | None], Pretrained] = {}
        self._splits: dict[str, DataSplit] = {}

    @property
    def has_data(self) -> bool:
        return bool(self._splits)

    def weights(self, source: str, recipes_own: str | None) -> Pretrained:
        if (key := (source, recipes_own)) not in self._weights:
            self._weights[key] = read_starting_weights(*key)
        return self._weights[key]

    def split(self, options: Options, loader: Loader) -> DataSplit:
        if (key := repr((replace(options, changes=()), loader))) not in self._splits:
            self._splits[key] = DataSplit.load(options, loader)
        return self._splits[key]
