"""Heads turn a net's features into a label. Each file here with a HEAD is one.

A method names it by the file's name in capitals, as in `head: L1`. A file of the same form in a
recipe's folder `heads` is named in the same way.
"""

from spdrf.net.heads.interface import Head, without_forest
from spdrf.net.nets import add
from spdrf.stats.scores import Target

__all__ = ["Head", "Target", "add", "without_forest"]
