"""A .safetensors file's weights, under Caffe's names and in Caffe's layout."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.net import backbones
from spdrf.net.backbones.interface import Family
from spdrf.net.pretrained import Pretrained

SUFFIX = ".safetensors"


class _Tensors(Mapping[str, np.ndarray]):
    """Each is read when it is asked for: half of CLIP's file is for text."""

    def __init__(self, path: Path) -> None:
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which few commands need.

        self._path = path
        with safe_open(path, "numpy") as file:
            self._names = dict.fromkeys(file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        # Anew each time, or every page that was read would stay in this process's memory.
        with safe_open(self._path, "numpy") as file:
            kind = file.get_slice(name).get_dtype()
            if kind not in ("F16", "BF16", "F32", "F64"):
                raise SpdrfError(f"{name} is quantised, as {kind}; give the original weights")
            return np.asarray(file.get_tensor(name), np.float32)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _family_of(tensors: _Tensors, config: Json) -> Family:
    if "architecture" in config:
        return backbones.family_of(config["architecture"])
    for family in backbones.families():
        if family.recognises(tensors):
            return family
    raise SpdrfError(
        "its tensors are not named as timm names a VGG, a ResNet or a ViT, as OpenAI names a ViT, "
        f"or as in vgg_face_dag; they start with {', '.join(list(tensors)[:3]) or 'nothing'}"
    )


def read_tensors(path: Path, name: str, config: Json) -> Pretrained:
    """`config` is timm's config.json, or else empty."""
    if not path.is_file():
        raise SpdrfError(f"{name}: no such file")
    try:
        tensors = _Tensors(path)
        family = _family_of(tensors, config)
        parameters = family.convert(tensors)
        first = next(iter(parameters.values()))
        first[0] = np.ascontiguousarray(first[0][:, ::-1])  # From RGB to BGR.
        preprocessing, origin = family.preprocessing(config, tensors), family.origin(tensors)
        return Pretrained(name, parameters, preprocessing, origin=origin, gelu=family.gelu(config))
    except (SafetensorError, OSError) as error:
        raise SpdrfError(f"{name} is not a {SUFFIX} file, or is cut short ({error})") from error
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        what = f"{name}, or its config.json," if config else name
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SpdrfError(f"{what} is not as its makers would save it: {cause}") from error
    except SpdrfError as error:
        raise SpdrfError(f"{name}: {error}") from error
