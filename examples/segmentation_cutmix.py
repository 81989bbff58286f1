"""CutMix for segmentation: the masks follow the cut, and no soft label is ever built."""

import torch
import torch.nn.functional as F
from torch import nn

from adamix_ext.nn import MixCrossEntropyLoss, MixUp, mixed_accuracy

CLASSES, UNLABELLED = 4, 255
device = "cuda" if torch.cuda.is_available() else "cpu"

# Patches of four colours under noise. A tenth of the pixels have no label.
torch.manual_seed(0)
regions = F.interpolate(torch.randn(320, CLASSES, 4, 4), size=24, mode="bilinear").argmax(1)
images = torch.randn(CLASSES, 3)[regions].movedim(-1, 1) + 0.5 * torch.randn(320, 3, 24, 24)
masks = regions.byte().masked_fill(torch.rand(regions.shape) < 0.1, UNLABELLED)
images, masks = images.to(device), masks.to(device)

model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, CLASSES, 1))
optimizer = torch.optim.Adam(model.to(device).parameters(), 0.01)
cutmix = MixUp(alpha=0, cutmix_alpha=1.0)
criterion = MixCrossEntropyLoss(ignore_index=UNLABELLED)

for _ in range(8):
    for rows in torch.randperm(256, device=device).split(32):
        plan = cutmix.sample(images[rows])
        loss = criterion(model(plan.apply(images[rows])), masks[rows], plan)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

accuracy = mixed_accuracy(model(images[256:]), masks[256:], ignore_index=UNLABELLED)
print(f"held-out error of labelled pixels: {1 - accuracy:.3f}")
