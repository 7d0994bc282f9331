"""Finds the photographs, labels and people of a data set, without opening any image."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from spdrf.errors import SpdrfError, refuse_if_any

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}

# Each names the age and, where it is known, the person.
FILE_NAMES = {
    "FG-NET": re.compile(r"(?P<subject>\d{3})A(?P<age>\d{2})[a-z]?\.\w+", re.IGNORECASE),
    "UTKFace": re.compile(r"(?P<age>\d{1,3})_(\d?_){1,2}\d{15,18}\D.*"),
}
LIST_LINE = re.compile(r"(?P<path>.*\S)\s+(?P<label>\S+)")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Photo:
    path: Path
    name: str  # As the source gives it: this is what results show.
    label: float
    subject: str = ""
    landmarks: Path | None = None


def find_photos(source: Path) -> list[Photo]:
    if source.is_dir():
        return _read_folder(source)
    if source.is_file():
        return _read_list(source)
    raise SpdrfError(f"{source}: no such file or folder")


def _read_folder(folder: Path) -> list[Photo]:
    files = sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise SpdrfError(f"{folder} holds no images")
    kind, pattern = max(
        FILE_NAMES.items(), key=lambda item: sum(bool(item[1].fullmatch(p.name)) for p in images)
    )
    matches = {path: match for path in images if (match := pattern.fullmatch(path.name))}
    if not matches:
        raise SpdrfError(
            f"the images in {folder} are not named as in {' or '.join(FILE_NAMES)} (the first is "
            f"{images[0].name}); give a list file with one `path age` on each line"
        )
    refuse_if_any(
        [str(path) for path in images if path not in matches], f"images not named as in {kind}"
    )
    # FG-NET keeps points/ beside images/, so look there when given images/ itself.
    beside = sorted(folder.resolve().parent.glob("points/*")) if kind == "FG-NET" else []
    landmarks = {p.stem.lower(): p for p in beside + files if p.suffix.lower() == ".pts"}
    return [
        Photo(
            path,
            path.relative_to(folder).as_posix(),
            float(match["age"]),
            match.groupdict().get("subject", ""),
            landmarks.get(path.stem.lower()),
        )
        for path, match in matches.items()
    ]


def _read_list(file: Path) -> list[Photo]:
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise SpdrfError(f"{file} is not a list of `path age` in UTF-8 text: {error}") from error
    photos, problems = [], []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = LIST_LINE.fullmatch(line.strip())
        if not match:
            problems.append(f"line {number}: expected `path age`, found {line.strip()[:80]!r}")
            continue
        name, label = match["path"].replace("\\", "/"), match["label"]
        if not NUMBER.fullmatch(label) or not math.isfinite(float(label)):
            problems.append(f"line {number}: the age {label!r} is not a number like 31 or 31.5")
        elif not (file.parent / name).is_file():
            problems.append(f"line {number}: there is no file '{file.parent / name}'")
        else:
            known = FILE_NAMES["FG-NET"].fullmatch(Path(name).name)
            photos.append(
                Photo(file.parent / name, name, float(label), known["subject"] if known else "")
            )
    refuse_if_any(problems, f"lines of {file} that are not an image's path, then its age")
    if not photos:
        raise SpdrfError(f"{file} lists no images")
    return photos
