"""Rules say which samples each pace trains on. Each file here with a RULE is one.

A method names it by the file's name in capitals, as in `selection: LIKELIHOOD`. A file of the same
form in a recipe's folder `rules` is named in the same way.
"""

from spdrf.rules.interface import Evidence, Rule
from spdrf.rules.method import Method, Stage
from spdrf.stats.selection import Selection, take_best

__all__ = ["Evidence", "Method", "Rule", "Selection", "Stage", "take_best"]
