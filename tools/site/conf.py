"""Sphinx's settings for the site."""

import re
from importlib.metadata import version as installed
from typing import Any

from sphinx.search.en import SearchEnglish

project = html_title = "lungkit"
release = installed("lungkit")
extensions = ["myst_nb"]
templates_path = ["templates"]
exclude_patterns = ["_static"]
highlight_language = "text"
smartquotes = False  # they would turn --gpu into a dash

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"

mathjax_path = "mathjax/tex-chtml.js"
mathjax3_config = {
    "options": {"enableMenu": False},  # its entries load from another host
    "chtml": {"matchFontHeight": False, "scale": 1.08},
}

html_theme = "furo"
pygments_dark_style = "github-dark"
html_css_files = ["screen.css", "site.css"]
html_js_files = [
    (name, {"defer": "defer"})
    for name in (
        "screen.js", "states.js", "controls.js", "replay.js", "zoom.js", "lecture.js", "page.js"
    )
]  # fmt: skip
html_copy_source = html_show_copyright = html_use_index = False
html_theme_options: dict[str, list[str]] = {"top_of_page_buttons": []}


class CompoundSearch(SearchEnglish):
    """Also indexes "K-means" and "U-Net" as one word each, as sphinx_highlight.js splits them."""

    def split(self, input: str) -> list[str]:
        return [*super().split(input), *re.findall(r"\b\w-\w+", input)]


def setup(app: Any) -> None:
    app.add_search_language(CompoundSearch)
