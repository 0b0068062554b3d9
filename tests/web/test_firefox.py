"""Going back in Firefox, which restores forms in its own way."""

import pytest

from tests.support.firefox import firefox
from tests.support.manifests import job
from tests.support.workspace import until

pytestmark = pytest.mark.slow

ENTER = "\ue007"  # as WebDriver spells the key

SHOWN = """return [
    document.querySelector("[name=search]")?.value,
    [...document.querySelectorAll("td .name")].map((name) => name.textContent),
]"""


def test_back_restores_the_search_box_along_with_the_list(workspace, site):
    workspace.put(job("alpha", desiredState="Held"), job("beta", desiredState="Held"))
    workspace.reaches("Queued", "beta")
    with firefox(workspace.path / "firefox") as browser:

        def shows(search, names):
            until(lambda: browser.execute_script(SHOWN) == [search, names], f'the search for "{search}"')

        browser.navigate(site.link)
        shows("", ["beta", "alpha"])
        for name in ("alpha", "beta"):
            box = browser.find_element("name", "search")
            box.clear()
            box.send_keys(name + ENTER)
            shows(name, [name])
        browser.go_back()
        shows("alpha", ["alpha"])
        browser.go_back()
        shows("", ["beta", "alpha"])
        browser.go_forward()
        shows("alpha", ["alpha"])
