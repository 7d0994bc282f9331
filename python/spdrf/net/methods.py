"""A method: one `method` block of methods.prototxt or pace.prototxt, and the paces it implies."""

import re
from collections.abc import Sequence

from spdrf.base.errors import SpdrfError
from spdrf.net.backend import Message
from spdrf.net.pace_pb2 import Method
from spdrf.stats.selection import pace_shares

PAPERS = ("drf", "sp", "sp-capped")
MOST_PACES = 100
RUN_SUBFOLDERS = ("recipe", "figures")


def resolve(name: str, built_in: Sequence[Message], pace: Message, can_mirror: bool) -> Message:
    blocks = [*built_in, *pace.method]
    names = list(dict.fromkeys(block.name for block in blocks))
    if name not in names:
        raise SpdrfError(f"methods must be among {', '.join(names)}, not '{name}'")
    method = Method(first_share=pace.first_share, share_step=pace.share_step)
    for block in blocks:
        if block.name == name:
            method.MergeFrom(block)
    method.average_mirror &= can_mirror
    for field in Method.DESCRIPTOR.fields:
        setattr(method, field.name, getattr(method, field.name))
    return method


def is_ranked(method: Message) -> bool:
    return method.selection in (Method.LIKELIHOOD, Method.ABSOLUTE_ERROR)


def pretrainer(method: Message) -> str:
    """Whose pace 0 the method goes on from: drf's, if its own would be the same."""
    like_drf = method.head == Method.FOREST and not method.square_root and method.rate_share == 1
    return "drf" if is_ranked(method) and like_drf else str(method.name)


def pace_numbers(method: Message) -> range:
    if method.selection == Method.CROSSFIT:
        return range(1, method.crossfit_rounds + 2)
    if not is_ranked(method):
        return range(1)
    last = len(pace_shares(method.first_share, method.share_step))
    return range(0 if pretrainer(method) == method.name else 1, last + 1)


def schedule_problem(settings: Message) -> str | None:
    if not (0 < settings.first_share <= 1 and 0 < settings.share_step <= 1):
        return "first_share and share_step must be above 0 and at most 1"
    if round((1 - settings.first_share) / settings.share_step, 3) > MOST_PACES - 1:
        return f"share_step gives more than {MOST_PACES} paces"
    return None


def problem(method: Message) -> str | None:
    """What is wrong with a method that a recipe defines or changes."""
    if method.name in PAPERS:
        return "the paper's methods stay as published; give yours another name"
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", method.name) or method.name in RUN_SUBFOLDERS:
        return "a name is up to 40 of a-z, 0-9, - and _, and not " + " or ".join(RUN_SUBFOLDERS)
    if not (0 <= method.soft_share <= 1 and 0 <= method.repeat_share <= 1):
        return "soft_share and repeat_share must be 0 to 1"
    if not (method.rate_share > 0 and 0 < method.crossfit_step_share <= 100):
        return "rate_share and crossfit_step_share must be above 0"
    if not (1 <= method.crossfit_rounds < MOST_PACES and 2 <= method.crossfit_parts <= 100):
        return f"crossfit_rounds must be 1 to {MOST_PACES - 1}, and crossfit_parts 2 to 100"
    by_entropy = method.entropy_weight or method.repeat_share
    of_paces = method.capped, method.restart, method.keep_selected, method.stop_on_validation
    if not is_ranked(method) and (by_entropy or method.soft_share or any(of_paces)):
        return "its settings for paces need the selection LIKELIHOOD or ABSOLUTE_ERROR"
    by_likelihood = method.capped or method.selection == Method.LIKELIHOOD
    if method.head == Method.L1 and (by_entropy or by_likelihood):
        return "an L1 head has no likelihood or entropy to rank or cap by"
    if method.capped and method.square_root:
        return "the cap is a density of labels, so it cannot go with square_root"
    return schedule_problem(method)
