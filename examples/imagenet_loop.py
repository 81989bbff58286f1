"""An ImageNet-style loop, in which BatchAugment replaces timm's prefetcher, erasing and mixing.

The workers only decode and crop, so uint8 goes to the device. For photos of your own, call fit()
on a folder with train/ and val/.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import to_pil_image

from adamix_ext.nn import BatchAugment, MixCrossEntropyLoss, MixUp

device = "cuda" if torch.cuda.is_available() else "cpu"
SIDE, EPOCHS = 32, 6


def make_up_photos(folder: Path) -> None:
    for split, count in ("train", 128), ("val", 32):
        for channel, name in enumerate(("red", "green", "blue")):
            (folder / split / name).mkdir(parents=True)
            photos = torch.randint(200, (count, 3, 48, 48), dtype=torch.uint8)
            photos[:, channel] += 30
            for number, photo in enumerate(photos):
                to_pil_image(photo).save(folder / split / name / f"{number}.jpg")


def loader(folder: Path, *crop: v2.Transform) -> DataLoader:
    photos = ImageFolder(folder, v2.Compose([*crop, v2.PILToTensor()]))
    options = {"num_workers": 1, "persistent_workers": True, "pin_memory": device == "cuda"}
    return DataLoader(photos, 64, shuffle=folder.name == "train", **options)


def batches(loader: DataLoader) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for images, labels in loader:
        yield images.to(device, non_blocking=True), labels.to(device, non_blocking=True)


def fit(folder: Path) -> None:
    train = loader(folder / "train", v2.RandomResizedCrop(SIDE))
    val = loader(folder / "val", v2.Resize(SIDE * 8 // 7), v2.CenterCrop(SIDE))
    classes = len(train.dataset.classes)
    layers = nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(32, classes))
    model.to(device, memory_format=torch.channels_last)
    augment = BatchAugment(
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        mixer=MixUp(classes, alpha=0.8, cutmix_alpha=1.0, smoothing=0.1),
        flip=True,
        erase=0.25,
        dtype=torch.bfloat16,
        memory_format=torch.channels_last,
    ).to(device)
    optimizer, criterion = torch.optim.AdamW(model.parameters(), 0.01), MixCrossEntropyLoss()

    for _ in range(EPOCHS):
        for images, labels in batches(train):
            x, soft = augment(images, labels)
            with torch.autocast(device, torch.bfloat16):
                loss = criterion(model(x), soft)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    augment.eval()  # now it only normalises and converts
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        wrong = [model(augment(images)).argmax(1) != labels for images, labels in batches(val)]
    print(f"held-out error: {torch.cat(wrong).float().mean():.3f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        make_up_photos(Path(scratch))
        fit(Path(scratch))
