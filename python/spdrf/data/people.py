"""One person, however their name or number was typed."""

import re
import unicodedata

UNKNOWN = {"", "na", "nan", "none", "null", "unknown"}


def person_key(subject: str) -> str:
    """Equal for 007, 7 and 7.0, and for Ann B, ann  b and Ann_B. Empty if the person is unknown."""
    text = unicodedata.normalize("NFKC", subject).casefold().strip()
    if text in ("-1", "-1.0"):
        return ""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
    # Marks stay, since in many scripts they are the vowels.
    text = "".join(x if unicodedata.category(x)[0] in "LMN" else " " for x in text)
    text = re.sub(r"(?<!\d)0+(?=\d)", "", text)
    # Only between digits does a separator mean something: 1-23 is not 12-3.
    key = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.split()))
    return "" if key in UNKNOWN else key


def person_keys(subjects: list[str]) -> list[str]:
    keys = {subject: person_key(subject) for subject in set(subjects)}
    return [keys[subject] for subject in subjects]
