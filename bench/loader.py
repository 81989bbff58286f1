"""Images a second, from a DataLoader through a training step: python -m bench.loader.

Both paths read decoded uint8 images with one worker, mix or cut, normalise and erase. timm's is
that of its train.py: it mixes in the worker, and its prefetcher does the rest.
"""

import statistics
from collections.abc import Callable, Iterable

import numpy as np
import torch
from timm.data.loader import PrefetchLoader
from timm.data.mixup import FastCollateMixup
from torch import Tensor, nn
from torch.utils.data import DataLoader

from adamix_ext.nn import BatchAugment, MixUp
from adamix_ext.runs.files import write_json
from bench import measure
from bench.batch_cases import CLASSES, ERASE, MEAN, STD
from bench.machine import RESULTS, describe_machine

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZES = (128, 32, 40), (64, 224, 8)  # a batch, the side of an image, and the batches of an epoch
Epoch = Callable[[], Iterable[tuple[Tensor, Tensor]]]


def paths(batch: int, side: int, batches: int) -> dict[str, Epoch]:
    images = np.random.default_rng(0).integers(
        256, size=(batch * batches, 3, side, side), dtype="B"
    )
    samples = [(image, number % CLASSES) for number, image in enumerate(images)]
    options = {"num_workers": 1, "persistent_workers": True, "pin_memory": DEVICE.type == "cuda"}
    mixing = DataLoader(samples, batch, True, collate_fn=FastCollateMixup(0.8, 1.0), **options)
    prefetcher = PrefetchLoader(mixing, MEAN, STD, device=DEVICE, re_prob=ERASE, re_mode="pixel")
    plain = DataLoader(samples, batch, True, **options)
    mixer = MixUp(CLASSES, alpha=0.8, cutmix_alpha=1.0, smoothing=0.1)
    layout = torch.channels_last
    augment = BatchAugment(MEAN, STD, mixer=mixer, erase=ERASE, memory_format=layout).to(DEVICE)
    return {
        "timm": lambda: ((x.contiguous(memory_format=layout), y) for x, y in prefetcher),
        "adamix": lambda: (
            augment(*(part.to(DEVICE, non_blocking=True) for part in pair)) for pair in plain
        ),
    }


def small_cnn(side: int) -> nn.Module:
    """Patches on a grid of 8 by 8, or 14 by 14, and one more convolution."""
    patch = 16 if side >= 128 else 4
    layers = nn.Conv2d(3, 32, patch, patch), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU()
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))
    return model.to(DEVICE, memory_format=torch.channels_last)


def run_epoch(epoch: Epoch, model: nn.Module | None) -> None:
    optimizer = model and torch.optim.SGD(model.parameters(), 0.01)
    for x, soft in epoch():
        if model:
            nn.functional.cross_entropy(model(x), soft).backward()
            optimizer.step()
            optimizer.zero_grad()


def main() -> None:
    rows = {}
    for batch, side, batches in SIZES:
        epochs = paths(batch, side, batches)
        for name, model in ("no model", None), ("a small CNN", small_cnn(side)):
            runs = {path: lambda e=e, m=model: run_epoch(e, m) for path, e in epochs.items()}
            rounds = [
                [measure.seconds(run) for run in runs.values()] for _ in range(measure.ROUNDS + 1)
            ]
            rates = [
                round(batch * batches / statistics.median(t)) for t in zip(*rounds[1:], strict=True)
            ]
            rows[f"{batch}×3×{side}×{side}, {name}"] = dict(zip(runs, rates, strict=True))
            print(f"{side}², {name}: {dict(zip(runs, rates, strict=True))}", flush=True)
    write_json(
        RESULTS / f"loader-{DEVICE.type}.json", describe_machine(DEVICE.type) | {"rows": rows}
    )


if __name__ == "__main__":
    main()
