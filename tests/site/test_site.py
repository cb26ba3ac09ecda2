"""Build the site with lesson 00 and a toy lesson, and use it from its files in Chromium."""

import re
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import lungkit as lk
from lungkit.classroom.handout import list_lesson_files, list_notebook_files
from tools import browser
from tools.run_notebooks import METADATA
from tools.site import __main__ as builder
from tools.site import colab
from tools.site.lessons import ROOT
from tools.site.options import RecordingOptions

pytestmark = pytest.mark.slow
expect = browser.expect
LESSON = "notebooks/00_scans_and_scores.html"
TOY_LESSON = "notebooks/02_kmeans_watershed.html"
REPOSITORY_URL = "https://github.com/owner/course"
TOY = """
import ipywidgets
import numpy as np
from lungkit.teaching import Curtain, Picture, Progress, choice, click, explore, play, slider

BLANK, STARTS = np.zeros((100, 100)), {"left": (50, 10), "right": (50, 90)}
menu, pointer = choice(STARTS.keys()), click(STARTS["left"])
menu.observe(lambda change: setattr(pointer, "value", STARTS[change.new]), "value")

@explore(side=menu, point=pointer)
def scenes(side, point):
    return Picture(BLANK), f"{side} {point[0]} {point[1]}"

@explore(step=play(4, interval_ms=10))
def steps(step):
    return Curtain(BLANK, BLANK + 1), f"step {step}"

@explore(size=choice([3, 5]), button="Train")
def train(size):
    yield f"size {size}, untrained"
    for step in (1, 2):
        yield f"size {size}, step {step}", Progress(step / 2)

@explore(clicks=click([(10, 10), (20, 20)], labels=("in", "out")))
def several(clicks):
    return Picture(BLANK), f"{len(clicks)} clicks, the last in row {clicks and clicks[-1][0]}"

@explore(first=slider(0, 2000, 7), second=slider(0, 2000, 7))
def too_many(first, second):
    return Picture(BLANK), f"{first} {second}"

@explore(caption=ipywidgets.Text("LEFT"))
def add_caption(caption):
    return f"captioned {caption}"

@explore(button="Pool")
def pool():
    yield "not pooled"
    yield "3 readers"
"""
QUESTION = "**Predict.** What will it show?"
ANSWER = "<details><summary>Answer</summary>\n\nA zebra.\n\n</details>"
TOY_ENDING = r"""
## The end

![The steps of the toy method.](diagrams/02_method.svg)

K-means keeps $k \approx 3$ clusters, which means that it ranks quokkas.

A quokka is not a wombat.
"""
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
# What to record of each explorer. Nothing else is, so that the machine's speed does not matter.
REQUIRED_STATES = [
    [{"side": "all", "point": [[10, 10], [10, 90], [90, 50]]}],
    [{"step": "all"}],
    [{"size": "all"}],
    [{"clicks": [[[10, 10]], [[20, 20], [90, 50]]]}],
    [{"first": [8, 50]}, {"first": [7, 50], "second": [7, 60]}],
    [{"caption": ["RIGHT"]}],
    [],
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory, files = tmp_path_factory.mktemp("site"), list_lesson_files()
    files[2] = directory / files[2].name
    setup_code, *explorers = re.split(r"(?=@explore)", TOY)
    cells = [
        new_markdown_cell("# Toy\n\nA wombat looks back, by no means quickly."),
        new_code_cell(setup_code),
    ]
    for code, record in zip(explorers, REQUIRED_STATES, strict=True):
        cell = new_code_cell(code, metadata={"site": {"record": record, "effort": 0}})
        has_question = "def steps" in code or "def train" in code
        cells += (
            [new_markdown_cell(QUESTION), cell, new_markdown_cell(ANSWER)]
            if has_question
            else [cell]
        )
    cells.append(new_markdown_cell(TOY_ENDING))
    nbformat.write(new_notebook(cells=cells, metadata=METADATA), files[2])
    for name in (
        builder.MARKER_FILE,
        "frames/old.avif",
        "CNAME",
    ):  # an earlier site, and a user's file
        (directory / "my site" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "my site" / name).write_text("old")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "list_lesson_files", lambda: files)
        builder.build_site(directory / "my site", ["00", "02"], 0.15, REPOSITORY_URL)
    return directory / "my site"


@pytest.fixture(scope="module")
def soups(site):
    pages = site.rglob("*.html")
    return {page: BeautifulSoup(page.read_text("utf-8"), "html.parser") for page in pages}


@pytest.fixture
def visit(site, request):
    """Open pages from their files. A script's error or a request to any host fails the test."""
    if not browser.find_chromium():
        pytest.skip("no Chromium on the PATH or in LUNGKIT_CHROMIUM")
    errors = []
    with browser.open_page(**getattr(request, "param", {})) as page:
        page.on("pageerror", errors.append)
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.route(re.compile("^https?:"), lambda route: route.abort())

        def open_page(address):
            page.goto(f"{site.as_uri()}/{address}")
            return page

        yield open_page
    assert not errors


def find_explorer(page, text):
    found = page.locator(".lk-explorer", has_text=text).first
    found.scroll_into_view_if_needed()
    expect(found).to_have_attribute("aria-busy", "false")
    return found


def find_toy_explorer(visit, text):
    return find_explorer(visit(TOY_LESSON), text)


def open_search_result(visit, query, title):
    page = visit(f"search.html?q={query}")
    page.locator("ul.search").get_by_role("link", name=title, exact=True).click()
    expect(page.locator("article .highlighted").first).to_be_attached()
    return page


def test_links_resolve_and_nothing_loads_from_another_host(site, soups):
    assert len(soups) > 35
    for page, soup in soups.items():
        for tag in soup.select("[href], [src]"):
            address = urlsplit(tag.get("href") or tag["src"])
            if address.scheme or address.netloc:
                assert tag.name == "a", (page, tag)
                continue
            target = (page.parent / unquote(address.path)).resolve() if address.path else page
            assert target.is_file() and target.is_relative_to(site), (page, tag)
            assert not address.fragment or soups[target].find(id=address.fragment), (page, tag)


def test_pages_link_to_colab_and_give_the_clone_command(site, soups):
    assert f"git clone {REPOSITORY_URL} lungkit\ncd lungkit\n" in soups[site / "index.html"].text
    for path in list_notebook_files():
        link = soups[site / "notebooks" / f"{path.stem}.html"].find("a", string="Open in Colab")
        assert link["href"].endswith(f"/github/owner/course/blob/colab-notebooks/{path.name}")
        first_cell = nbformat.read(site / "colab" / path.name, 4).cells[0]
        assert f"git+{REPOSITORY_URL}" in first_cell.source
    assert colab.BRANCH in (ROOT / ".github/workflows/pages.yml").read_text("utf-8")


def test_the_contents_list_every_notebook_and_page(site, soups):
    links = {link["href"] for link in soups[site / "index.html"].select(".sidebar-tree a")}
    sources = [*list_notebook_files(), *(ROOT / "docs").rglob("*.md")]
    assert {path.relative_to(ROOT).with_suffix(".html").as_posix() for path in sources} <= links


def test_colab_notebooks_install_the_wheel_that_the_site_serves(tmp_path):
    colab.write_colab_files(tmp_path, REPOSITORY_URL, "https://example.org/course")
    first_cell = nbformat.read(tmp_path / "colab" / list_lesson_files()[0].name, 4).cells[0]
    wheel = re.search(r"https://example\.org/course/(.*\.whl)", first_cell.source)[1]
    assert (tmp_path / wheel).is_file()


def test_images_have_alt_text_and_pages_have_the_credits(soups):
    for page, soup in soups.items():
        assert all(len(image["alt"].split()) > 3 for image in soup.select("img")), page
        if soup.select("article .cell") or page.name == "index.html":
            assert soup.select_one(".lk-credit a")["href"].endswith("data_samples/README.html")


def test_no_solution_is_published(site, soups):
    assert not [*site.rglob("*.md"), *site.rglob("_sources/*")]
    assert not [path for path in site.rglob("*.ipynb") if b"BEGIN SOLUTION" in path.read_bytes()]
    for lesson in list_lesson_files()[:2] + list_lesson_files()[3:]:
        text = soups[site / "notebooks" / f"{lesson.stem}.html"].get_text()
        code = "\n".join(cell.source for cell in nbformat.read(lesson, 4).cells)
        solutions = re.findall(r"### BEGIN SOLUTION\n(.*?)\n *### END SOLUTION", code, re.DOTALL)
        assert text.count("# replace this line with your answer") == len(solutions) > 0
        assert not [solution for solution in solutions if solution in text]
    for homework in (ROOT / "notebooks").glob("homework_*.ipynb"):
        text = soups[site / "notebooks" / f"{homework.stem}.html"].get_text()
        assert "# replace this line with your answer" in text and "BEGIN SOLUTION" not in text
    for source in (ROOT / "docs" / "teachers").glob("*.md"):
        exam = soups[site / "docs/teachers" / f"{source.stem}.html"].find(id="exam-questions")
        assert len(exam.select("ol > li")) == source.read_text("utf-8").count("**Answer.**") == 5
        assert "Answer." not in exam.get_text()
        assert "model solution" not in exam.find_parent("article").get_text()


@pytest.mark.parametrize("lesson", list_lesson_files(), ids=lambda lesson: lesson.name[:2])
def test_a_lesson_records_only_controls_that_it_has(lesson):
    for cell in nbformat.read(lesson, 4).cells:
        options = RecordingOptions(**cell.metadata.get("site", {}))
        names = {*options.without, *(name for entry in options.record for name in entry)}
        assert names <= {*re.findall(r"\w+", cell.source), "rank", "sort_by"}  # those of a report


def test_an_earlier_site_is_replaced_and_files_beside_it_stay(site):
    assert not (site / "frames/old.avif").exists()
    assert (site / "CNAME").read_text() == "old"


def test_a_directory_with_other_files_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(SystemExit, match="something other"):
        builder.build_site(tmp_path)
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_a_slider_gives_the_score_of_the_setting_that_it_shows(visit):
    explorer = find_explorer(visit(LESSON), "Two contours")
    before = explorer.locator("canvas").first.screenshot()
    for key in ("Home", "ArrowRight", "End"):
        with browser.expect_new_frame(explorer):
            explorer.get_by_role("slider", name="shift").press(key)
        shift = int(explorer.locator(".lk-readout").first.inner_text())
        truth = lk.load_sample("brain1").mask
        dice = (truth & truth.take(range(-shift, 256 - shift), 1, mode="wrap")).sum() / truth.sum()
        shown = explorer.locator(".lk-score", has_text="Dice").locator("b").inner_text()
        assert float(shown) == pytest.approx(dice, abs=0.001)
    assert shift == 20
    assert explorer.locator("canvas").first.screenshot() != before


def test_snapping_of_other_controls_is_reported(visit):
    both = find_toy_explorer(visit, "first")
    for name, settings, expected_status in [
        ("first", "8 7", "“first” was recorded only at 7, 8, 50"),
        ("second", "7 60", "not recorded, so “first” is now 7"),
        ("first", "50 60", "“first” was recorded only at 7, 50"),
    ]:
        both.get_by_role("slider", name=name).press("ArrowRight")
        expect(both.locator(".lk-notes")).to_have_text(settings)
        expect(both.locator(".lk-readout")).to_have_text(settings.split())
        expect(both.locator(".lk-status")).to_contain_text(expected_status)


def test_a_click_snaps_to_the_nearest_position_and_a_menu_moves_it(visit):
    scenes = find_explorer(visit("index.html"), "side")
    notes, canvas = scenes.locator(".lk-notes"), scenes.locator("canvas")
    scenes.get_by_role("combobox").select_option("right")
    expect(notes).to_have_text("right 50 90")
    canvas.click(position={"x": 20, "y": 20})
    expect(notes).to_have_text("right 10 10")
    for key in ["ArrowDown"] * 20 + ["Enter"]:
        canvas.press(key)
    expect(notes).to_have_text("right 90 50")


def test_several_clicks_can_be_undone_and_added_to(visit):
    several = find_toy_explorer(visit, "Undo")
    several.get_by_role("button", name="Undo").click()
    expect(several).to_contain_text("1 clicks, the last in row 10")
    expect(several).to_contain_text("Next click: out")
    several.locator("canvas").click(position={"x": 200, "y": 390})
    expect(several).to_contain_text("2 clicks, the last in row 90")


def test_playback_curtain_and_training_respond(visit):
    steps = find_toy_explorer(visit, "Play")
    steps.get_by_role("button", name="Play").click()
    expect(steps.locator(".lk-notes")).to_have_text("step 4")
    before = steps.locator("canvas").screenshot()
    steps.locator("canvas").click(position={"x": 40, "y": 40})
    assert steps.locator("canvas").screenshot() != before

    train = find_explorer(steps.page, "size")
    train.get_by_role("combobox").select_option("5")
    expect(train.locator(".lk-notes")).to_have_text("size 5, step 2")
    frames = int(train.locator(".lk-screen").get_attribute("data-frames"))
    train.get_by_role("button", name="Train").click()
    expect(train.locator(".lk-screen")).to_have_attribute("data-frames", str(frames + 2))


def test_the_lecture_view_shows_the_answer_on_request(visit):
    page = visit(LESSON)
    page.get_by_role("button", name="Lecture view").click()
    slide = page.get_by_role("dialog")
    expect(slide.locator("img")).to_be_visible()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("PageDown")
    expect(slide.locator(".lk-question")).to_contain_text("Predict.")
    expect(slide.locator(".lk-answer")).to_be_empty()
    page.keyboard.press("a")
    expect(slide.locator(".lk-answer")).to_contain_text("HU")
    with browser.expect_new_frame(slide):
        slide.locator("canvas").first.click(position={"x": 30, "y": 30})
    assert page.url.endswith("#slide-3")
    page.keyboard.press("Escape")
    expect(page.locator("article .lk-explorer").first).to_contain_text("7 × 7 pixels")


def test_a_text_box_and_a_button_without_controls_replay(visit):
    caption = find_toy_explorer(visit, "captioned")
    caption.get_by_role("combobox").select_option("RIGHT")
    expect(caption.locator(".lk-notes")).to_have_text("captioned RIGHT")
    slide = visit(f"{TOY_LESSON}#slide-7").get_by_role("dialog")
    expect(slide.locator(".lk-notes")).to_have_text("not pooled")
    slide.get_by_role("button", name="Pool").click()
    expect(slide.locator(".lk-notes")).to_have_text("3 readers")


def test_an_explorer_under_a_question_is_covered_until_requested(visit):
    page = visit(f"{TOY_LESSON}#slide-1")
    slide = page.get_by_role("dialog")
    explorer, cover = slide.locator(".lk-explorer"), slide.get_by_role("button", name="Show")
    expect(explorer).to_be_visible()  # it has no question
    for reveal in (cover.click, lambda: page.keyboard.press("s"), lambda: slide.press("Enter")):
        page.keyboard.press("PageDown")
        expect(slide.locator(".lk-question")).to_contain_text("Predict.")
        expect(explorer).to_be_hidden()
        reveal()
        expect(explorer.locator("canvas")).to_be_in_viewport(ratio=1)
        expect(cover).to_be_hidden()
        expect(slide.locator(".lk-answer")).to_be_empty()
        page.keyboard.press("PageUp")


def test_slow_work_waits_for_its_button_only_in_the_lecture_view(visit):
    page = visit(f"{TOY_LESSON}#slide-3")
    slide = page.get_by_role("dialog")
    slide.get_by_role("button", name="Show").click()
    for size in ("3", "5"):
        slide.get_by_role("combobox").select_option(size)
        expect(slide.locator(".lk-notes")).to_have_text(f"size {size}, untrained")
        slide.get_by_role("button", name="Train").click()
        expect(slide.locator(".lk-notes")).to_have_text(f"size {size}, step 2")
    slide.get_by_role("combobox").select_option("3")
    expect(slide.locator(".lk-notes")).to_have_text("size 3, untrained")
    page.keyboard.press("Escape")
    expect(page.locator("article .lk-explorer", has_text="Train")).to_contain_text("size 3, step 2")


def test_escape_returns_the_focus_to_the_explorer_of_the_slide(visit):
    page = visit(TOY_LESSON)
    page.get_by_role("button", name="Lecture view").click()
    for key in ["PageDown"] * 4 + ["Escape"]:
        page.keyboard.press(key)
    explorer = page.locator("article .lk-explorer", has_text="first")
    expect(explorer).to_be_focused()
    expect(explorer).to_be_in_viewport()
    page.keyboard.press("Tab")
    expect(explorer.get_by_role("slider", name="first")).to_be_focused()


def test_a_hyphenated_term_is_found_and_highlighted_as_one_word(visit, site, soups):
    page = visit("search.html?q=K-means")
    expect(page.locator(".search-summary")).to_contain_text("Search finished")
    for url in page.locator("ul.search a").evaluate_all("links => links.map(it => it.pathname)"):
        [soup] = [soups[path] for path in soups if urlsplit(path.as_uri()).path == url]
        assert "k-mean" in str(soup.article).lower(), url
    open_search_result(visit, "K-means", "Toy")
    expect(page.locator(".highlighted")).to_have_text(["K-means"])
    expect(page.locator(".highlighted")).to_be_in_viewport()
    expect(page.locator("mjx-container")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator(".highlighted")).to_have_count(0)


def test_a_search_result_opens_at_its_best_match(visit):
    page = open_search_result(visit, "wombats quokka", "Toy")
    expect(page.locator(".highlighted")).to_have_text(["wombat", "quokkas", "quokka", "wombat"])
    expect(page.locator(".highlighted").last).to_be_in_viewport()
    open_search_result(visit, "zebra", "Toy")  # only in folded answers
    expect(page.locator("details[open] .highlighted")).to_be_in_viewport()


@pytest.mark.parametrize("visit", [PHONE], indirect=True, ids=["phone"])
@pytest.mark.parametrize("fragment", ["", "#slide-8"])
def test_a_diagram_enlarges_on_a_tap(visit, fragment):
    page = visit(TOY_LESSON + fragment)
    diagram, dialog = page.locator(".lk-diagram"), page.locator(".lk-zoom")
    assert diagram.bounding_box()["width"] < 360
    for close in (dialog.get_by_role("button").tap, lambda: page.keyboard.press("Escape")):
        diagram.tap()
        assert dialog.locator("img").bounding_box()["width"] >= 700
        dialog.evaluate("it => it.scrollTo(it.scrollWidth, 0)")
        box = dialog.locator("img").bounding_box()
        assert box["x"] + box["width"] == pytest.approx(360, abs=1)
        close()
        expect(dialog).to_have_count(0)
        expect(diagram).to_be_in_viewport()
        assert page.url.endswith(TOY_LESSON + fragment)


@pytest.mark.parametrize("visit", [PHONE], indirect=True, ids=["phone"])
def test_the_note_on_unrecorded_settings_is_beside_the_controls(visit):
    both = find_toy_explorer(visit, "first")
    for name in ("first", "second"):
        both.get_by_role("slider", name=name).press("ArrowRight")
    expect(both.locator(".lk-status")).to_contain_text("not recorded")
    slider, note, picture = (
        both.locator(selector).last.bounding_box() for selector in ("input", ".lk-status", "canvas")
    )
    assert 0 <= note["y"] - slider["y"] - slider["height"] < 20
    assert note["y"] + note["height"] <= picture["y"]


def test_equations_and_search_work_from_files(visit):
    page = visit(LESSON)
    expect(page.locator("mjx-container")).to_have_count(page.locator(".math").count())
    expect(page.locator("mjx-merror")).to_have_count(0)
    visit("search.html?q=sinogram")
    expect(page.locator("ul.search")).to_contain_text("Scans and scores")


def test_no_page_is_wider_than_a_phone(visit, site, soups):
    visit("index.html").set_viewport_size({"width": 360, "height": 740})
    for path in soups:
        page = visit(path.relative_to(site).as_posix())
        page.evaluate("window.MathJax?.startup?.promise")
        assert page.locator("article").evaluate("it => it.scrollWidth <= it.clientWidth + 16"), path
