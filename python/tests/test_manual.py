"""Every public name is documented, and the manual's links lead somewhere."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import spdrf
from spdrf import rules
from spdrf.net import heads

ROOT = Path(__file__).parents[2]
PUBLIC = {name: getattr(x, name) for x in (spdrf, rules, heads) for name in x.__all__}
PUBLIC["SelfPacedForestRegressor"] = spdrf.SelfPacedForestRegressor
del PUBLIC["Method"]  # pace.proto explains its fields.


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_parameters(name):
    public = PUBLIC[name]
    members = vars(public) if inspect.isclass(public) else {}
    # scikit-learn adds each set_METHOD_request, with a docstring in its own style.
    members = [getattr(public, x) for x in members if not re.fullmatch("_.*|set_.*_request", x)]
    for each in [public, *(x for x in members if inspect.isfunction(x) or type(x) is property)]:
        assert each.__doc__, each
        if dataclasses.is_dataclass(each):
            wanted = [field.name for field in dataclasses.fields(each)]
        elif isinstance(each, property) or inspect.isabstract(each) or each is spdrf.SpdrfError:
            wanted = []
        else:
            wanted = [x for x in inspect.signature(each).parameters if x != "self"]
        assert not [x for x in wanted if not re.search(rf"^ +{x}: ", each.__doc__, re.M)], each


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda x: x.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
        assert not anchor or anchor in anchors, (path, anchor)
