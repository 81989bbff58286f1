"""Runs every Python snippet and every `adamix` command of the manual, page by page."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adamix_ext import cli
from adamix_ext.train import run  # noqa: F401  (so that its reports are switched off)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    """Python and TOML blocks whole, and from shell blocks the lines that start with `adamix`."""
    found = []
    for language, code in re.findall(
        r"^```(python|toml|sh)\n(.*?)^```", page.read_text(), re.M | re.S
    ):
        lines = [line for line in code.splitlines() if line.startswith("adamix ")]
        found += [(language, part) for part in (lines if language == "sh" else [code])]
    return found


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    images = random.integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
    np.savez("data.npz", x_train=images, y_train=np.arange(40) % 2)
    for number, image in enumerate(images):
        folder = Path("photos", ["cat", "dog"][number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.jpg")
    Path("wine.csv").write_text(
        "ash,kind\n" + "".join(f"1.{i},red\n2.{i},white\n" for i in range(20))
    )
    np.savetxt(
        "houses.csv", random.random((40, 3)), delimiter=",", header="id,area,price", comments=""
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name
)
def test_snippets_run(page, users_files, monkeypatch):
    names = {}
    for language, code in snippets(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            Path("run.toml").write_text(code)
        else:
            words = shlex.split(code, comments=True)
            if words[1] in ("train", "compare", "noisy"):
                words += ["--epochs", "1"] + ["--seeds", "1"] * (words[1] == "compare")
            if "timm/resnet18.a1_in1k" in words:  # the same commands, with no download
                words = [word for word in words if word != "--freeze"]
                words += ["--model", "timm/test_resnet", "--no-pretrained", "--image-size", "16"]
            monkeypatch.setattr(sys, "argv", words)
            with pytest.raises(SystemExit) as stop:
                cli.app()
            assert stop.value.code == 0, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
