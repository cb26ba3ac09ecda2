"""An explorer in real JupyterLab: run, rerun, interrupted, restarted, saved and reopened."""

import json
import re

import nbformat
import pytest

browser = pytest.importorskip("tools.browser", reason="Playwright is not installed")
expect = browser.expect
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not browser.find_chromium(), reason="no Chromium on PATH or LUNGKIT_CHROMIUM"
    ),
]

CELLS = {
    "imports": """
import threading
import numpy as np
import ipywidgets
from IPython.display import display
from lungkit.teaching import Explorer, Picture, Progress, choice, explore, slider
offset, threads = 10, []
""",
    "exercise": """
def answer(level):
    raise NotImplementedError
""",
    "quick": """
@explore(level=slider(0, 9, 3), tissue=choice(["bone", "fat", "muscle"]), word=ipywidgets.Text())
def show_sum(level, tissue, word):
    return Picture(np.full((4, 16), level / 9)), {"sum": level + offset, "is": tissue + word}
""",
    "unanswered": """
@explore(level=slider(0, 9, 3))
def show_answer(level):
    return {"answer": answer(level)}
""",
    "slow": """
@explore(button="Train")
def train():
    yield "ready"
    threads.append(threading.current_thread())
    yield "working"
    while True:
        yield Progress(0.5)
""",
    "private": "Explorer(lambda: Picture(np.eye(4, 16)), {}, private=True)",
    "bare": "ipywidgets.Button()",
    "later": "offset = 500",
}
SESSION = "window.jupyterapp.shell.currentWidget.sessionContext"
WIDGET_ERROR = re.compile("model not found|Loading widget")
REOPEN_SCRIPT = """async shouldStart => {
  jupyterapp.shell.currentWidget.dispose();
  const kernelPreference = {shouldStart, canStart: shouldStart};
  const panel = await jupyterapp.commands.execute(
    "docmanager:open", {path: "small.ipynb", kernelPreference});
  await panel.context.ready;
}"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    path = tmp_path_factory.mktemp("lifecycle") / "small.ipynb"
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source.strip()) for source in CELLS.values()],
        metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    )
    nbformat.write(notebook, path)
    with browser.open_notebook(path) as page:
        yield page


@pytest.fixture
def page(lab):
    browser.run_all(lab)
    expect(lab.locator(".lk-screen[data-frames]")).to_have_count(4)
    return lab


def get_cell(page, name):
    return page.locator(".jp-Notebook .jp-Cell").nth(list(CELLS).index(name))


def select_cell(page, name):
    get_cell(page, name).locator(".jp-InputPrompt").click()


def run_in_kernel(page, code):
    """Run code beside the notebook's cells, and return whether it succeeded."""
    run = f"code => {SESSION}.session.kernel.requestExecute({{code}}).done"
    return page.evaluate(run, code)["content"]["status"] == "ok"


def test_explorer_uses_current_globals_and_new_answers(page):
    quick = get_cell(page, "quick")
    quick.locator(".noUi-handle").press("ArrowRight")
    expect(quick.locator(".lk-scores")).to_contain_text("sum 504")
    expect(page.locator(".lk-fallback:visible")).to_have_count(0)
    expect(get_cell(page, "unanswered").locator(".lk-notes")).to_contain_text("Not tried yet")
    assert run_in_kernel(page, "def answer(level): return 2 * level")
    expect(get_cell(page, "unanswered").locator(".lk-scores")).to_have_text("answer 6")
    assert run_in_kernel(page, "def answer(level): return 3 * level")
    get_cell(page, "unanswered").locator(".noUi-handle").press("ArrowRight")
    expect(get_cell(page, "unanswered").locator(".lk-scores")).to_have_text("answer 12")


def test_keys_go_to_the_focused_control(page):
    quick = get_cell(page, "quick")
    scores = quick.locator(".lk-scores")
    quick.locator("select").focus()
    page.keyboard.press("ArrowDown")
    expect(scores).to_contain_text("is fat")
    page.keyboard.press("m")
    expect(scores).to_contain_text("is muscle")
    quick.locator(".noUi-handle").click()
    for key in ("ArrowDown", "m", "a", "x", "ArrowDown"):
        page.keyboard.press(key)
    expect(scores).to_contain_text("sum 501")
    quick.locator("input[type=text]").click()
    page.keyboard.type("mdd")
    expect(scores).to_contain_text("is musclemdd")
    expect(page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(len(CELLS))
    quick.locator("select").press("Shift+Enter")  # still runs the cell
    expect(scores).to_contain_text("sum 503")


@pytest.mark.parametrize("trigger", ["button", "rerun", "interrupt", "interrupt a cell"])
def test_slow_work_stops(page, trigger):
    slow = get_cell(page, "slow")
    slow.get_by_role("button", name="Train").click()
    expect(slow.locator(".lk-notes")).to_have_text("working")
    if trigger == "button":
        slow.get_by_role("button", name="Stop").click()
    elif trigger == "rerun":
        select_cell(page, "slow")
        browser.run_command(page, "notebook:run-cell")
    else:
        if trigger == "interrupt a cell":
            code = "print('started', flush=True)\nwhile True: threading.Event().wait(0.1)"
            start = f"""code => new Promise(started => {{
                {SESSION}.session.kernel.requestExecute({{code}}).onIOPub =
                    message => message.header.msg_type === 'stream' && started() }})"""
            page.evaluate(start, code)
        browser.run_command(page, "notebook:interrupt-kernel")
    expect(slow.get_by_role("button", name="Train")).to_be_visible()
    browser.wait_until_idle(page)
    assert run_in_kernel(
        page, "(thread,) = threads; thread.join(120); assert not thread.is_alive()"
    )


def test_restart_disables_the_controls(page):
    page.evaluate(f"{SESSION}.restartKernel()")
    expect(page.get_by_text("Disconnected: the kernel")).to_have_count(4)
    handle = get_cell(page, "quick").locator(".noUi-handle")
    handle.press("ArrowRight")
    expect(handle).to_have_attribute("aria-valuenow", "3.0")
    browser.wait_until_idle(page)


def test_saved_notebook_shows_its_stills_with_a_new_kernel_or_none(page):
    browser.run_command(page, "docmanager:save")
    read = "window.jupyterapp.serviceManager.contents.get('small.ipynb')"
    saved = page.evaluate(read)["content"]
    assert "widgets" not in saved["metadata"]
    assert "image" not in json.dumps(saved["cells"][list(CELLS).index("private")]["outputs"])

    page.evaluate(f"{SESSION}.shutdown()")
    expect(page.get_by_text("Disconnected: the kernel")).to_have_count(4)

    def expect_stills():
        expect(page.locator(".jp-OutputArea img:visible")).to_have_count(3)
        expect(page.get_by_text("are not saved").locator("visible=true")).to_have_count(1)
        expect(page.get_by_text(WIDGET_ERROR).locator("visible=true")).to_have_count(0)

    page.evaluate(REOPEN_SCRIPT, False)
    expect_stills()
    page.evaluate(REOPEN_SCRIPT, True)
    expect(page.get_by_text("model not found")).to_have_count(5)
    expect_stills()

    saved["cells"][0]["source"] += "\n"  # no longer trusted, as on another computer
    for each in saved["cells"]:
        each["metadata"]["trusted"] = False
    write = "content => jupyterapp.serviceManager.contents.save('small.ipynb', content)"
    page.evaluate(write, {"type": "notebook", "content": saved})
    page.evaluate(REOPEN_SCRIPT, True)
    expect(page.locator(".jp-RenderedImage")).to_have_count(3)
    expect_stills()
