"""A small torchvision detector, trained on mosaics of squares that are red or green."""

import torch
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import box_iou

from adamix_ext.nn import BatchAugment, Mosaic

SIDE, BATCH = 48, 16
device = "cuda" if torch.cuda.is_available() else "cpu"


def made_up_sample() -> tuple[Tensor, dict[str, Tensor]]:
    (left, top), side, label = torch.randint(28, (2,)), 20, torch.randint(2, (1,))
    image = torch.randint(100, (3, SIDE, SIDE), dtype=torch.uint8)
    image[label, top : top + side, left : left + side] = 255
    corners = [[left, top, left + side, top + side]]
    boxes = tv_tensors.BoundingBoxes(
        corners, format="XYXY", canvas_size=(SIDE, SIDE), dtype=torch.float32, device=device
    )
    return image.to(device), {"boxes": boxes, "labels": label.to(device)}


torch.manual_seed(0)
layers = [(nn.Conv2d(width, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()) for width in (3, 32, 32)]
backbone = nn.Sequential(*sum(layers, ()))
backbone.out_channels = 32
anchors = AnchorGenerator(((8,),), ((1.0,),))
model = FCOS(backbone, 2, min_size=SIDE, anchor_generator=anchors, size_divisible=8).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.003)

# From uint8 to floats between 0 and 1. The detector normalises them itself.
augment = BatchAugment(mixer=Mosaic(scale=(0.7, 1.3), prob=0.5), flip=True).to(device)

for _ in range(60):
    images, targets = zip(*(made_up_sample() for _ in range(BATCH)), strict=True)
    loss = sum(model(*augment(images, targets)).values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

images, targets = zip(*(made_up_sample() for _ in range(100)), strict=True)
found = 0
for best, target in zip(model.eval()(augment.eval()(torch.stack(images))), targets, strict=True):
    overlaps = box_iou(best["boxes"][:1], target["boxes"]) > 0.5
    found += int((overlaps & (best["labels"][:1] == target["labels"])).sum())
print(f"share of held-out objects that are missed: {1 - found / len(targets):.3f}")
