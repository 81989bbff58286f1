import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_example_learns(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    error = float(capsys.readouterr().out.rpartition(":")[2])
    assert error < (0.6 if path.stem == "table_regression" else 0.2)
