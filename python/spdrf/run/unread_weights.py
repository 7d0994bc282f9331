"""Files that people give as --weights, but that we do not read. Each is named for what it is."""

import shlex
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.net.tensor_files import SUFFIX

PYTORCH = ".pth", ".pt", ".pth.tar", ".ckpt", "pytorch_model.bin"
# It copies each tensor, since safetensors refuses those that share memory.
CONVERSION = (
    "import sys, torch, safetensors.torch as s; "
    'w = torch.load(sys.argv[1], "cpu", weights_only=True); '
    's.save_file({k: v.contiguous().clone() for k, v in w.get("state_dict", w).items()}, '
    "sys.argv[2])"
)
UNREAD = {
    (".tar", ".gz", ".tgz", ".zip", ".7z", ".rar"): "is an archive, which you must first unpack",
    (".pkl", ".pickle"): "is a pickle, which is never opened",
    (".mat",): "is a MATLAB file, as MatConvNet's models are",
    (".t7",): "is a model of Lua's Torch",
    (".keras",): 'is a Keras 3 archive, which Keras converts with model.save("NAME.h5")',
    (".onnx",): "is an ONNX graph",
    (".pb", ".tflite"): "is a TensorFlow graph",
    (".npy", ".npz"): "holds NumPy arrays",
    (".solverstate",): "is a solver's state, and not its .caffemodel",
}


def refuse_if_unread(path: Path) -> None:
    if not path.is_file():
        return
    name = path.name.lower()
    if name.endswith(PYTORCH):
        source = path.absolute()  # So that no name is taken for an option.
        # timm's config.json is read only beside a model.safetensors.
        converted = source.with_name(source.name.removeprefix("pytorch_")).with_suffix(SUFFIX)
        if converted.exists():
            raise SpdrfError(f"{path} is a pickle, which is never opened; give {converted}")
        command = shlex.join(["python", "-c", CONVERSION, str(source), str(converted)])
        raise SpdrfError(
            f"{path} is a pickle of PyTorch's, which is never opened since it can run code. Where "
            f"torch and safetensors are installed, this line converts it for --weights:\n{command}"
        )
    for endings, what in UNREAD.items():
        if name.endswith(endings):
            raise SpdrfError(f"{path} {what}; `spdrf train --help` says what --weights takes")
