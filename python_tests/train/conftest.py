import pytest
import runs

from adamix_ext.train import run


@pytest.fixture
def data(tmp_path):
    return runs.save_npz(tmp_path / "data.npz")


@pytest.fixture(autouse=True)
def _reports_only_where_asked(request, monkeypatch):
    """Drawing one takes longer than these runs do."""
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr(run, "draw_report", lambda path, *_: path.touch())
