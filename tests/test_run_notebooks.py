"""tools/run_notebooks.py."""

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError

from tools.run_notebooks import run_notebook


@pytest.mark.slow
def test_notebook_with_a_failing_explorer_is_not_stored(tmp_path):
    source = "from lungkit.teaching import explore\n@explore()\ndef divide(): return 1 / 0"
    path = tmp_path / "lesson.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), path)
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        run_notebook(path)
    assert not nbformat.read(path, 4).cells[0].outputs
