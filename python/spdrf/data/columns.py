"""Which of a table's columns are the image, the age, the person, the split and the box.

Each role gathers every column that it could be. With more than one, the user is asked.
"""

import re
import shlex
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from spdrf.base.errors import SpdrfError
from spdrf.data.images import is_image_name
from spdrf.data.people import person_keys
from spdrf.data.tables import NUMBER, Table
from spdrf.stats.splits import TEST, TRAIN, VALIDATION

# `label` is for labels that are not ages, and `fold` for a column that gives the folds.
ROLES = ("path", "age", "label", "subject", "split", "fold", "box")
SAME_ROLE = {"label": "age", "fold": "split"}
# These are matched against a heading's words, in lower case and joined.
PATH = re.compile("(file|image|img)?(path|name)(?<!^name)|photo|file|image|img")
AGE_WORD = re.compile("ages?|years|(real|true|actual|chronological|gt|corrected)age")
NOT_AGE_WORD = re.compile(
    "std|sd|var|diff|group|range|class|bin|min|max|months|days|weeks|pred(icted)?|error"
)
SURELY_PERSON = re.compile("(subject|person)(id)?|idnum|identity")
NUMBERED = "(u?id|idx|identifier|name|no|nr|num|number|code|key|label|index)?"
PERSON = re.compile(
    "(id|study)?(subj(ect)?|person|people|identity|participant|patient|proband|individual|"
    f"celeb(rity)?){NUMBERED}|(p|s|pt)id|mrn|fullname"
)
# The person where a value comes again. Otherwise it may as well name the image.
PERSON_IF_REPEATED = re.compile("name|u?id")
# The person, or else whoever labelled or sent the photograph.
SOMEBODY = re.compile(
    f"(user|speaker|actor|client|customer|donor|volunteer|employee|student|child|member|who){NUMBERED}"
)
NOT_PERSON = {"sex", "gender", "race", "ethnicity", "class", "age", "label", "split", "fold"}
SPLIT = re.compile("(data)?(split|partition)(name|type)?|(sub)?set|is(train|test)(ing)?")
FOLD = re.compile("(cv|k)?fold(id|no|num|number|index)?")
SIDES = {
    TRAIN: "train(ing|val)?|trn?",
    VALIDATION: "val(id(ation|ate)?)?|dev(el(opment)?)?",
    TEST: "(public|private)?test(ing)?|te|tst|holdout|heldout",
}
# What a box's four headings may start with, and then how they may end.
BOX_STARTS = "face", "facebox", "facebbox", "box", "bbox", "bb", ""
CORNERS = "xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2"
CORNERS_BY_SIDE = "left top right bottom"
SIZED = [
    f"{x} {y}" for x in ("left top", "xmin ymin", "x1 y1", "x y") for y in ("width height", "w h")
]
BOX_WORD = re.compile(r"\b(b|face|bounding)?box\b|^face (location|rect)")
BOX_FORMS = "box=LEFT:TOP:RIGHT:BOTTOM or box=LEFT:TOP:+WIDTH:+HEIGHT"
ROWS_SAMPLED, COLUMNS_NAMED = 200, 12


class MissingColumnError(SpdrfError):
    role = ""  # For which --columns names it.


@dataclass(frozen=True)
class Columns:
    """Each is a place in a row."""

    path: int
    age: int
    subject: int | None
    split: int | None
    is_fold: bool  # Whether each value of `split` is a fold.
    box: tuple[int, ...]  # Left, top, right and bottom; or none.
    box_is_sized: bool  # Whether the last two are its width and height instead.
    remark: str  # Says which they are.


def parse_columns(text: str | Mapping[str, str] | None) -> dict[str, str]:
    pieces = [x.partition("=") for x in text.split(",")] if isinstance(text, str) else []
    pairs = [(role.strip() if equals else "", x.strip()) for role, equals, x in pieces]
    pairs = list(text.items()) if isinstance(text, Mapping) else pairs
    if not {role for role, _ in pairs} <= set(ROLES):
        raise SpdrfError(
            "--columns takes path=NAME,age=NAME,subject=NAME,split=NAME,box=LEFT:TOP:RIGHT:BOTTOM, "
            "or some of them"
        )
    named: dict[str, str] = {}
    for role, heading in pairs:
        own, piece = SAME_ROLE.get(role, role), f"{role}={heading}"
        if own in named:
            raise SpdrfError(f"--columns has both {named[own]} and {piece}; give one")
        named[own] = piece
    if not re.fullmatch(
        r"(([^:]+:){2}([^:+][^:]*:[^:+]|\+[^:]+:\+)[^:]*)?", dict(pairs).get("box", "")
    ):
        raise SpdrfError(f"--columns box= takes four columns, as in {BOX_FORMS}")
    return {role: str(heading) for role, heading in pairs}


def words_of(heading: str) -> list[str]:
    heading = unicodedata.normalize("NFKC", heading)
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z][a-z]|ID)", r"\1 \2", heading).lower())


def joined_words(heading: str) -> str:
    return "".join(words_of(heading))


def side_of(word: str) -> str | None:
    """TRAIN, VALIDATION or TEST, however it is spelt."""
    joined = joined_words(word)
    return next((x for x, y in SIDES.items() if re.fullmatch(f"({y})(set)?", joined)), None)


def are_headings(cells: list[str], given: Mapping[str, str]) -> bool:
    """Whether the row surely names the image's column and the age's."""
    joined = set(map(joined_words, cells))
    age, path = (given.get("age") or given.get("label") or "", given.get("path") or "")
    ages = {"age", "ageyears", "years", "label", *[joined_words(age)] * (not age.isdecimal())}
    has_path = any(map(PATH.fullmatch, joined)) or joined_words(path) in joined - {""}
    return has_path and not path.isdecimal() and bool(ages & joined - {""})


def choose_columns(table: Table, given: Mapping[str, str], name: str) -> Columns:
    """By `given`, else by the one plain reading. Where there are two, it asks."""
    if table.headings is not None:
        return _Chooser(table, table.headings, given, name).columns()
    first = table.rows[0][1] if table.rows else []
    is_list, has_age = table.delimiter == " ", bool({"age", "label"} & set(given))
    if not (given or is_list) and (any(first[3:]) or not is_image_name(first[0])):
        raise SpdrfError(
            f"{name} needs a row of headings, such as path,age; or number its columns from 1, as "
            "in --columns path=1,age=2"
        )
    usual = ["path", "age"]
    if not is_list and len(first) > 2 and not any(first[3:]):
        if not has_age and all(NUMBER.fullmatch(x.replace(",", ".")) for x in first[1:3]):
            raise SpdrfError(
                f"{name} has no headings, and the age could be its second or its third column; "
                "choose with --columns age=2,subject=3 or --columns age=3,subject=2"
            )
        usual.append("split" if side_of(first[2]) else "subject")
    return _Chooser(table, usual + [""] * (len(first) - len(usual)), given, name).columns()


class _Chooser:
    def __init__(
        self, table: Table, headings: list[str], given: Mapping[str, str], name: str
    ) -> None:
        self._table, self._headings, self._given, self._name = table, headings, given, name
        self._joined = list(map(joined_words, headings))
        self._chosen = {
            SAME_ROLE.get(role, role): [
                self._named(x, role) for x in (text.split(":") if role == "box" else [text]) if x
            ]
            for role, text in given.items()
        }

    def columns(self) -> Columns:
        path, age = self._choose("path", self._paths), self._choose("age", self._ages)
        if path is None or age is None:
            role, other = (
                ("path", "") if path is None else ("age", ", or label=NAME if it is not an age")
            )
            raise SpdrfError(
                f"{self._name} has no column that is plainly the {role}; its headings are "
                f"{self._listed(range(len(self._headings)))}. Name one with --columns "
                f"{role}=NAME{other}"
            )
        box_is_sized = ":+" in self._given["box"] if "box" in self._given else self._choose_box()
        split = self._choose("split", self._splits)
        subject = self._choose("subject", self._subjects)
        is_fold = (
            split is not None
            and ("fold" in self._given or bool(FOLD.fullmatch(self._joined[split])))
            and not self._has_sides(split)
        )
        box = tuple(self._chosen["box"])
        return Columns(path, age, subject, split, is_fold, box, box_is_sized, self._remark(is_fold))

    def _remark(self, is_fold: bool) -> str:
        if self._table.delimiter == " " and self._table.headings is None:
            return ""  # A Caffe list has one reading.
        names = {"split": "fold" if is_fold else "split"}
        if "label" in self._given:
            names["age"] = "label"
        read = (
            f"{names.get(role, role)} from {self._listed(self._chosen[role])}"
            for role in ROLES
            if self._chosen.get(role)
        )
        remark, unread = f"columns read: {', '.join(read)}", self._free()
        if unread:
            remark += f"; not read: {self._listed(unread[:COLUMNS_NAMED])}"
        return remark + (", ..." if len(unread) > COLUMNS_NAMED else "")

    def _choose(self, role: str, candidates: Callable[[], list[int]]) -> int | None:
        if role not in self._chosen:
            places = candidates()
            self._refuse_twins(places)
            if len(places) > 1:
                raise self._question(
                    f"the {role} could be {self._listed(places)}", role, [[x] for x in places]
                )
            self._chosen[role] = places
        return next(iter(self._chosen[role]), None)

    def _question(self, doubt: str, role: str, answers: Sequence[Sequence[int]]) -> SpdrfError:
        """With a line to paste for each answer."""
        kept = [f"{other}={heading}" for other, heading in self._given.items()]

        def line(places: Sequence[int]) -> str:
            own = "fold" if places and FOLD.fullmatch(self._joined[places[0]]) else role
            headings = [self._headings[place] for place in places]
            typed = (
                x if re.fullmatch(r"[^,:=]*[^\W\d][^,:=]*", x) else str(place + 1)
                for x, place in zip(headings, places, strict=True)
            )
            return f"--columns {shlex.quote(','.join([*kept, f'{own}={":".join(typed)}']))}"

        lines = " or ".join(map(line, answers))
        return SpdrfError(f"in {self._name}, {doubt}; choose one with {lines}")

    def _paths(self) -> list[int]:
        named = self._matching(PATH)
        images = [x for x in self._free() if self._mostly(x, is_image_name)]
        places = [x for x in named if x in images] or images or named
        # A file's name beside its whole path is one reading.
        ends = {tuple(re.split(r"[\\/]", x)[-1] for x in self._sample(place)) for place in places}
        if len(ends) == 1:
            return [max(places, key=lambda place: sum(map(len, self._sample(place))))]
        return places

    def _ages(self) -> list[int]:
        def names_an_age(place: int) -> bool:
            words = words_of(self._headings[place])
            return any(map(AGE_WORD.fullmatch, words)) and not any(
                map(NOT_AGE_WORD.fullmatch, words)
            )

        plain = self._matching(re.compile("age"))
        ages = [
            place
            for place in filter(names_an_age, self._free())
            if place in plain
            or self._mostly(place, lambda x: NUMBER.fullmatch(x.replace(",", ".")))
        ]
        label = self._matching(re.compile("label"))
        is_class = label and len(set(self._table.column(label[0])) - {""}) <= 2
        return ages if plain or (ages and is_class) else ages + label

    def _splits(self) -> list[int]:
        named = self._matching(SPLIT) + self._matching(FOLD)
        return named or list(filter(self._has_sides, self._free()))

    def _subjects(self) -> list[int]:
        likely = self._matching(SURELY_PERSON)
        places = likely
        if not likely:
            likely = self._matching(PERSON) or [
                place for place in self._matching(PERSON_IF_REPEATED) if self._groups(place, 1)
            ]
            places = [x for x in self._free() if x in likely or self._may_be_people(x, likely)]
        if likely and len({self._partition(place) for place in places}) == 1:
            return likely[:1]  # A name beside its number is one reading.
        if len(places) == 1:
            doubt = f"column {self._listed(places)} may give the person, or nobody"
            raise self._question(doubt, "subject", [places, []])
        return places

    def _may_be_people(self, place: int, likely: list[int]) -> bool:
        if SOMEBODY.fullmatch(self._joined[place]):
            return True
        words = words_of(self._headings[place])
        numbers_things = words[-1:] in (["id"], ["name"]) and NOT_PERSON.isdisjoint(words)
        is_outranked = any(PERSON.fullmatch(self._joined[x]) for x in likely)
        return numbers_things and not is_outranked and self._groups(place, 2)

    def _choose_box(self) -> bool:
        """Returns whether the box has a size in place of its far corner."""
        free = {self._joined[place]: place for place in self._free()}
        for forms in ([*CORNERS, CORNERS_BY_SIDE], SIZED):
            headings = ([start + end for end in x.split()] for start in BOX_STARTS for x in forms)
            boxes = [[free[x] for x in own] for own in headings if free.keys() >= set(own)]
            if len(boxes) > 1 and forms is not SIZED:
                raise self._question("it has several boxes", "box", [*boxes, []])
            if len(boxes) == 1:
                self._chosen["box"] = boxes[0]
                return forms is SIZED
        unread = [x for x in self._free() if BOX_WORD.search(" ".join(words_of(self._headings[x])))]
        if unread or boxes:
            raise SpdrfError(
                f"in {self._name}, {self._listed(unread or boxes[0])} may give the face's box. "
                f"Name its columns, in pixels, with --columns {BOX_FORMS}; or take each "
                "photograph's largest face with --columns box="
            )
        self._chosen["box"] = []
        return False

    def _named(self, heading: str, role: str) -> int:
        has_headings = self._table.headings is not None
        places = [x for x, own in enumerate(self._joined) if own == joined_words(heading) and own]
        if places and (has_headings or not heading.isdecimal()):
            self._refuse_twins(places)
            return places[0]
        if heading.lstrip("+").isdecimal() and 1 <= int(heading) <= len(self._headings):
            return int(heading) - 1
        listed = self._listed(range(len(self._headings)))
        error = MissingColumnError(
            f"{self._name} has no column '{heading}'; its headings are {listed}"
        )
        error.role = role
        raise error

    def _refuse_twins(self, places: list[int]) -> None:
        headings = [self._joined[place] for place in places]
        if twins := [x for x in headings if x and headings.count(x) > 1]:
            raise SpdrfError(f"{self._name} has two columns named '{twins[0]}'")

    def _free(self) -> list[int]:
        taken = {place for places in self._chosen.values() for place in places}
        return [place for place in range(len(self._headings)) if place not in taken]

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [place for place in self._free() if pattern.fullmatch(self._joined[place])]

    def _sample(self, place: int) -> list[str]:
        rows = self._table.rows[:ROWS_SAMPLED]
        return [cell for _, row in rows for cell in row[place : place + 1] if cell]

    def _mostly(self, place: int, test: Callable[[str], object]) -> bool:
        cells = self._sample(place)
        return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)

    def _has_sides(self, place: int) -> bool:
        if not self._mostly(place, side_of):
            return False
        return len(set(map(side_of, set(self._table.column(place)))) - {None}) > 1

    def _groups(self, place: int, fewest: int) -> bool:
        """Whether the column's values come again, and there are at least `fewest` of them."""
        known = list(filter(None, person_keys(self._table.column(place))))
        return fewest <= len(set(known)) < len(known)

    def _partition(self, place: int) -> tuple[int, ...]:
        firsts: dict[str, int] = {}
        people = person_keys(self._table.column(place))
        return tuple(firsts.setdefault(person, len(firsts)) for person in people)

    def _listed(self, places: Sequence[int]) -> str:
        named = self._table.headings or [""] * len(self._headings)
        return ", ".join(f"'{named[x]}'" if named[x] else f"column {x + 1}" for x in places)
