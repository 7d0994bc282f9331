"""How a stored face reaches a net: its preprocessing, and the views of it that scoring takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spdrf.net import nets
from spdrf.net.backend import Message


@dataclass(frozen=True)
class Preprocessing:
    """A pixel becomes (value - mean) * scale. Each has one value, or three in BGR."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]

    @staticmethod
    def of(net: Message) -> "Preprocessing":
        settings = nets.face_settings(net, "TEST")
        return Preprocessing(tuple(settings.mean_value), tuple(settings.scale))

    def apply(self, net: Message) -> None:
        for layer in nets.layers_of(net, nets.FACE_DATA):
            layer.face_param.mean_value[:] = self.mean
            layer.face_param.scale[:] = self.scale


@dataclass(frozen=True)
class View:
    """The central crop, magnified by `zoom` beyond the net's own, and perhaps mirrored."""

    zoom: float = 1.0
    mirrored: bool = False

    def apply(self, data: Message) -> None:
        """Make a FaceData layer read this view in TEST."""
        data.sample_param.mirrored = self.mirrored
        data.face_param.zoom *= self.zoom

    def resampling(self, settings: Message, side: int) -> list[NDArray[np.float32]]:
        """The matrices, crop x side, by which FaceData takes the view: down, and then across."""
        crop = settings.crop_size or side
        centre = (crop - 1) / 2
        places = (
            (side - crop) // 2 + centre + (np.arange(crop) - centre) / settings.zoom / self.zoom
        )
        distances = np.abs(places.clip(0, side - 1)[:, None] - np.arange(side))
        down = np.maximum(1 - distances, 0).astype(np.float32)
        return [down, down[::-1] if self.mirrored else down]


def scoring_views(zooms: Sequence[float], mirror: bool, most: int | None) -> list[View]:
    """The first `most` of: the central view, then each zoom. Every other one is mirrored."""
    every_zoom = [1.0, *(zooms or [1.0] * mirror)]
    return [View(zoom, mirror and place % 2 == 1) for place, zoom in enumerate(every_zoom)][:most]
