"""Which of a table's columns are the image, the age, the person and the split."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from spdrf.base.errors import SpdrfError
from spdrf.data.images import is_image_name
from spdrf.data.people import person_keys
from spdrf.data.tables import NUMBER, Table
from spdrf.stats.splits import TEST, TRAIN, VALIDATION

# `label` is for labels that are not ages, and `fold` for a column that gives the folds.
ROLES = ("path", "age", "label", "subject", "split", "fold")
# These are matched against a heading's words, in lower case and joined. The surest comes first.
PATHS = ("path", "filepath", "imagepath", "photo", "filename", "file", "image", "img")
AGES = ("age", "ageyears", "years")
SUBJECTS = ("subject", "subjectid", "idnum", "person", "personid", "identity")
PERSON = re.compile(
    "(id|study)?(subj(ect)?|person|people|identity|participant|patient|proband|individual|user|"
    "speaker|actor|celeb(rity)?|client|customer|donor|volunteer|employee|student|child|member|who)"
    "(u?id|idx|identifier|name|no|nr|num|number|code|key|label|index)?|(p|s|pt)id|mrn|fullname"
)
# A person only where a value comes again: otherwise it may as well name the image.
PERHAPS_PERSON = ("name", "id", "uid", "faceid")
NOT_PERSON = {"sex", "gender", "race", "ethnicity", "class", "age", "label", "split", "fold"}
SPLIT = re.compile("(data)?(split|partition)(name|type)?|(sub)?set|is(train|test)(ing)?")
SIDES = {
    TRAIN: "train(ing|val)?|trn?",
    VALIDATION: "val(id(ation|ate)?)?|dev(el(opment)?)?",
    TEST: "(public|private)?test(ing)?|te|tst|holdout|heldout",
}
FOLD = re.compile("(cv|k)?fold(id|no|num|number|index)?")
AGE_WORDS = {"age", "ages"}
TRUE_AGE_WORDS = {"real", "true", "actual", "chronological", "gt", "corrected"}
NOT_AGE_WORDS = {
    "std",
    "sd",
    "var",
    "diff",
    "group",
    "range",
    "class",
    "bin",
    "min",
    "max",
    "months",
    "days",
    "weeks",
    "predicted",
    "pred",
    "error",
}
ROWS_SAMPLED, COLUMNS_NAMED = 200, 12


@dataclass(frozen=True)
class Columns:
    """Each is a place in a row."""

    path: int
    age: int
    subject: int | None = None
    split: int | None = None
    fold: int | None = None
    remark: str = ""  # Says which they are.


def parse_columns(text: str | Mapping[str, str] | None) -> dict[str, str]:
    if isinstance(text, str):
        pairs = [piece.partition("=") for piece in text.split(",")]
        text = {role.strip() if equals else f"{role} ": x.strip() for role, equals, x in pairs}
    given = dict(text or {})
    if not set(given) <= set(ROLES) or {"age", "label"} <= set(given):
        raise SpdrfError(
            "--columns takes path=NAME,age=NAME,subject=NAME,split=NAME, or some of them"
        )
    return given


def words_of(heading: str) -> list[str]:
    heading = unicodedata.normalize("NFKC", heading)
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z][a-z]|ID)", r"\1 \2", heading).lower())


def side_of(word: str) -> str | None:
    """TRAIN, VALIDATION or TEST, however it is spelt."""
    joined = joined_words(word)
    return next((x for x, y in SIDES.items() if re.fullmatch(f"({y})(set)?", joined)), None)


def joined_words(heading: str) -> str:
    return "".join(words_of(heading))


def are_headings(cells: list[str], given: Mapping[str, str]) -> bool:
    joined = set(map(joined_words, cells))
    age = given.get("age") or given.get("label") or "0"
    has_age = not joined.isdisjoint([*AGES, "label"]) or (
        not age.isdecimal() and joined_words(age) in joined
    )
    return has_age and not joined.isdisjoint([*PATHS, joined_words(given.get("path") or "path")])


def choose_columns(table: Table, given: Mapping[str, str], name: str) -> Columns:
    """By `given`, else by the one plain reading. Where there are two, it asks."""
    if table.headings is not None:
        return _Chooser(table, table.headings, given, name).columns()
    first = table.rows[0][1] if table.rows else []
    if not given and table.delimiter != " " and (any(first[3:]) or not is_image_name(first[0])):
        raise SpdrfError(
            f"{name} needs a row of headings, such as path,age; or number its columns from 1, as "
            "in --columns path=1,age=2"
        )
    third = table.delimiter != " " and len(first) > 2 and not any(first[3:])
    sides = third and re.fullmatch("train.*|val.*|test.*", first[2], re.IGNORECASE)
    usual = ["path", "age", *["split" if sides else "subject"] * third]
    headings = usual + [""] * (len(first) - len(usual))
    return _Chooser(table, headings, given, name).columns()


class _Chooser:
    def __init__(
        self, table: Table, headings: list[str], given: Mapping[str, str], name: str
    ) -> None:
        self._table, self._headings, self._name = table, headings, name
        self._joined = list(map(joined_words, headings))
        self._given = {role: self._named(heading) for role, heading in given.items()}
        if "label" in self._given:
            self._given["age"] = self._given.pop("label")
        self._taken = {place for place in self._given.values() if place is not None}

    def columns(self) -> Columns:
        path, age = self._for("path", self._paths), self._for("age", self._ages)
        if path is None or age is None:
            role = "path" if path is None else "age"
            raise SpdrfError(
                f"{self._name} has no column that is plainly the {role}; its headings are "
                f"{self._listed(range(len(self._headings)))}. Name one with --columns {role}=NAME"
                + ", or label=NAME if it is not an age"
                * (role == "age")
            )
        place = self._given["fold"] if "fold" in self._given else self._for("split", self._splits)
        by_name = place is not None and (
            "fold" in self._given or FOLD.fullmatch(self._joined[place])
        )
        role = "fold" if by_name and place is not None and not self._has_sides(place) else "split"
        places = {
            "path": path,
            "age": age,
            "subject": self._for("subject", self._subjects),
            role: place,
        }
        used = {role: x for role, x in places.items() if x is not None}
        remark = "columns read: " + ", ".join(
            f"{role} from {self._listed([x])}" for role, x in used.items()
        )
        if ignored := [x for x in range(len(self._headings)) if x not in used.values()]:
            remark += f"; not read: {self._listed(ignored[:COLUMNS_NAMED])}" + ", ..." * (
                len(ignored) > COLUMNS_NAMED
            )
        return Columns(**used, remark=remark if self._table.headings else "")

    def _splits(self) -> list[int]:
        named = self._matching(SPLIT) + self._matching(FOLD)
        return named or list(filter(self._has_sides, self._free()))

    def _has_sides(self, place: int) -> bool:
        if not self._mostly(place, side_of):
            return False
        return len(set(map(side_of, set(self._table.column(place)))) - {None}) > 1

    def _for(self, role: str, candidates: Callable[[], list[int]]) -> int | None:
        if role in self._given:
            return self._given[role]
        places = candidates()
        if len(places) > 1:
            raise SpdrfError(
                f"in {self._name}, the {role} could be {self._listed(places)}; choose one with "
                f"--columns {role}=NAME"
            )
        self._taken.update(places)
        return places[0] if places else None

    def _paths(self) -> list[int]:
        images = [x for x in self._free() if self._mostly(x, is_image_name)]
        return self._first_of(PATHS, images) or images or self._first_of(PATHS, self._free())

    def _ages(self) -> list[int]:
        words = {place: set(words_of(self._headings[place])) for place in self._free()}
        ages = [
            place
            for place, own in words.items()
            if (own & AGE_WORDS or self._joined[place] in {x + "age" for x in TRUE_AGE_WORDS})
            and not own & NOT_AGE_WORDS
            and self._mostly(place, lambda x: NUMBER.fullmatch(x.replace(",", ".")))
        ]
        if plain := self._first_of(AGES, self._free()):
            return plain + [place for place in ages if words[place] & TRUE_AGE_WORDS]
        label = self._first_of(["label"], self._free())
        is_class = label and len(set(self._table.column(label[0])) - {""}) <= 2
        return ages if ages and is_class else ages + label

    def _subjects(self) -> list[int]:
        if plain := self._first_of(SUBJECTS, self._free()):
            return plain
        places = self._matching(PERSON) or [
            x for x in self._free() if self._joined[x] in PERHAPS_PERSON and self._groups(x, 1)
        ]
        if places:  # A name beside its number is one reading.
            return places[:1] if len({self._partition(x) for x in places}) == 1 else places
        for place in self._free():
            words = words_of(self._headings[place])
            if (
                words[-1:] in (["id"], ["name"])
                and NOT_PERSON.isdisjoint(words)
                and self._groups(place, 2)
            ):
                raise SpdrfError(
                    f"in {self._name}, column '{self._headings[place]}' may give the person, who "
                    f"must not be on both sides of a split. Say so with --columns "
                    f"subject={self._headings[place]}, or that none does with --columns subject="
                )
        return []

    def _named(self, heading: str) -> int | None:
        if not heading:
            return None
        if places := self._first_of([joined_words(heading)], range(len(self._headings))):
            return places[0]
        if heading.isdecimal() and 1 <= int(heading) <= len(self._headings):
            return int(heading) - 1
        listed = self._listed(range(len(self._headings)))
        raise SpdrfError(f"{self._name} has no column '{heading}'; its headings are {listed}")

    def _first_of(self, wanted: Sequence[str], among: Sequence[int]) -> list[int]:
        for heading in wanted:
            places = [place for place in among if self._joined[place] == heading]
            if len(places) > 1:
                raise SpdrfError(f"{self._name} has two columns named '{heading}'")
            if places:
                return places
        return []

    def _free(self) -> list[int]:
        return [place for place in range(len(self._headings)) if place not in self._taken]

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [place for place in self._free() if pattern.fullmatch(self._joined[place])]

    def _mostly(self, place: int, test: Callable[[str], object]) -> bool:
        cells = [
            x for _, row in self._table.rows[:ROWS_SAMPLED] for x in row[place : place + 1] if x
        ]
        return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)

    def _groups(self, place: int, fewest: int) -> bool:
        """Whether the column's values come again, and there are at least `fewest` of them."""
        known = list(filter(None, person_keys(self._table.column(place))))
        return fewest <= len(set(known)) < len(known)

    def _partition(self, place: int) -> tuple[int, ...]:
        firsts: dict[str, int] = {}
        people = person_keys(self._table.column(place))
        return tuple(firsts.setdefault(person, len(firsts)) for person in people)

    def _listed(self, places: Sequence[int]) -> str:
        return ", ".join(
            f"'{self._headings[x]}'" if self._headings[x] else f"{x + 1}" for x in places
        )
