"""The commands that start BVLC's own tools, which are installed beside libcaffe."""

import os
import sys
from functools import partial
from importlib.metadata import distribution
from pathlib import Path


def _start(name: str) -> None:
    tool = Path(str(distribution("spdrf-caffe").locate_file(f"caffe/{name}")))
    if name != "caffe" and not tool.exists():
        sys.exit(f"{name} needs OpenCV: in a checkout, run `SPDRF_OPENCV=ON ./tools/setup.sh`")
    os.execv(tool, [str(tool), *sys.argv[1:]])


caffe = partial(_start, "caffe")
convert_imageset = partial(_start, "convert_imageset")
compute_image_mean = partial(_start, "compute_image_mean")
