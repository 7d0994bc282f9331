"""Writes pictures of rings for HDF5Data. A ring's label is its radius, from 3 to 13 pixels."""

from pathlib import Path

import h5py
import numpy as np

random = np.random.default_rng(0)
for name, count in (("train", 2000), ("test", 500)):
    radius = random.uniform(3, 13, count)
    across, down = np.arange(32) - random.uniform(14, 17, (2, count, 1))
    distance = np.hypot(across[:, None, :], down[:, :, None])
    rings = np.exp(-((distance - radius[:, None, None]) ** 2))
    with h5py.File(f"{name}.h5", "w") as file:
        file["data"] = (rings + random.normal(0, 0.3, rings.shape))[:, None].astype(np.float32)
        file["label"] = radius.astype(np.float32)
    Path(f"{name}.txt").write_text(f"{name}.h5\n")
