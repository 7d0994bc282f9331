"""A folder's Python files, read once and then imported from memory.

What runs is therefore what a run records, whatever happens to the folder meanwhile, and a worker
needs no copy of it.
"""

import ast
import hashlib
import importlib.abc
import importlib.util
import itertools
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from spdrf.base.errors import SpdrfError
from spdrf.base.files import replacing

# A file of such a name is never taken for the module, which the driver itself may need.
RESERVED = sys.stdlib_module_names | {"caffe", "numpy", "spdrf"}


@dataclass(frozen=True)
class Code:
    folder: Path
    files: dict[str, bytes]  # By their paths in the folder.

    @staticmethod
    def read(folder: Path, modules: Iterable[str]) -> "Code":
        """Those of the modules that are in the folder, and all there that they import."""
        files: dict[str, bytes] = {}
        waiting = list(modules)
        while waiting:
            for name in _files_of(waiting.pop()):
                if name not in files and (folder / name).is_file():
                    files[name] = (folder / name).read_bytes()
                    waiting += _imports(files[name], folder, name)
        return Code(folder.absolute(), dict(sorted(files.items())))

    @staticmethod
    def whole(folder: Path) -> "Code":
        files = {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*.py")}
        return Code(folder, dict(sorted(files.items())))

    def __or__(self, other: "Code") -> "Code":
        return Code(self.folder, dict(sorted((other.files | self.files).items())))

    @property
    def digest(self) -> str:
        """Empty without files. Line endings and encodings make no difference."""
        texts = [(name, importlib.util.decode_source(x)) for name, x in self.files.items()]
        return hashlib.sha256(repr(texts).encode()).hexdigest() if texts else ""

    def write(self, folder: Path) -> None:
        for name, source in self.files.items():
            with replacing(folder / name) as scratch:
                scratch.write_bytes(source)

    def has(self, module: str) -> bool:
        path = module.replace(".", "/")
        return any(name == f"{path}.py" or name.startswith(f"{path}/") for name in self.files)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Meanwhile `import` finds these files first, and their errors name the file and line."""
        importer = _Importer(self)
        tops = {name.partition("/")[0].removesuffix(".py") for name in self.files}

        def take_modules() -> dict[str, ModuleType]:
            names = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
            return {name: sys.modules.pop(name) for name in names}

        others = take_modules()
        sys.meta_path.insert(0, importer)
        try:
            yield
        except (Exception, SystemExit) as error:
            ours = {str(self.folder / name) for name in self.files}
            frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename in ours]
            if not frames:
                raise
            kind = "" if isinstance(error, SpdrfError) else f"{type(error).__name__}: "
            raise SpdrfError(f"{frames[-1].filename}:{frames[-1].lineno}: {kind}{error}") from error
        finally:
            sys.meta_path.remove(importer)
            take_modules()
            sys.modules.update(others)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, code: Code) -> None:
        self._code = code

    def find_spec(self, module: str, *_: object, **__: object) -> ModuleSpec | None:
        if not self._code.has(module):
            return None
        name = module.replace(".", "/") + ".py"
        is_package = name not in self._code.files
        name = name.removesuffix(".py") + "/__init__.py" if is_package else name
        origin = str(self._code.folder / name)
        spec = ModuleSpec(module, self, origin=origin, loader_state=name, is_package=is_package)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        source = self._code.files.get(module.__spec__.loader_state, b"")
        exec(compile(source, str(module.__file__), "exec"), vars(module))


def _files_of(module: str) -> list[str]:
    """Those that importing it could run."""
    parts = module.split(".")
    if parts[0] in RESERVED or not all(parts) or "/" in module:
        return []
    paths = itertools.accumulate(parts, "{}/{}".format)
    return [path + ending for path in paths for ending in (".py", "/__init__.py")]


def _imports(source: bytes, folder: Path, name: str) -> list[str]:
    try:
        compile(source, name, "exec")  # Parsing alone passes some mistakes.
    except SyntaxError as error:
        raise SpdrfError(f"{folder / name}:{error.lineno or 1}: {error.msg}") from error
    package, found = ".".join(Path(name).parent.parts), []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # It is raised again when the line runs.
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                found += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and re.search(
            r"(import_module|__import__)$", ast.unparse(node.func)
        ):
            found += [str(x.value) for x in node.args[:1] if isinstance(x, ast.Constant)]
    return found
