"""Draws the README's picture with the library itself: python -m bench.mixes_picture."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from skimage import data

from adamix_ext.nn import FMix, MixUp, Mosaic, NoisyCopies, PatchMix, ResizeMix

NAMES, SIDE = ("cat", "cup"), 300


def main() -> None:
    crops = data.cat()[:SIDE, 90 : 90 + SIDE], data.coffee()[10 : 10 + SIDE, 140 : 140 + SIDE]
    x, y = torch.stack([torch.tensor(crop) for crop in crops]).movedim(-1, 1), torch.arange(2)
    torch.manual_seed(0)
    clean = torch.eye(2)
    # A large α draws near-even mixes, which show best.
    panels = {
        "a sample": (x, clean),
        "its partner": (x.flip(0), clean.flip(0)),
        "MixUp": MixUp(2, alpha=8.0)(x, y),
        "CutMix": MixUp(2, alpha=0, cutmix_alpha=8.0)(x, y),
        "PatchMix": PatchMix(2, alpha=8.0)(x, y),
        "FMix": FMix(2, alpha=8.0)(x, y),
        "ResizeMix": ResizeMix(2, (0.5, 0.6))(x, y),
        "Mosaic": Mosaic(2, scale=(0.4, 0.7))(x, y),
        "a noisy copy": (NoisyCopies(1, std=40)(x, y)[0][2:], clean),
    }
    figure = Figure(figsize=(13, 1.95), layout="constrained")
    row = figure.subplots(1, len(panels))
    for axes, (title, (images, labels)) in zip(row, panels.items(), strict=True):
        shares = [f"{s:.0%} {n}" for s, n in zip(labels[0].tolist(), NAMES, strict=True) if s]
        axes.imshow(images[0].movedim(0, -1))
        axes.set(title=title, xlabel=", ".join(shares), xticks=[], yticks=[])
        axes.xaxis.label.set_fontsize(9)
    path = Path(__file__).parents[1] / "docs" / "mixes.jpg"
    figure.savefig(path, dpi=110, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    main()
