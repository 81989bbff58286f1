"""A timm-style loop, in which only the import has changed."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from adamix_ext.compat.timm import Mixup, SoftTargetCrossEntropy  # were timm.data and timm.loss

device = "cuda" if torch.cuda.is_available() else "cpu"
digits = load_digits()
images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32, device=device)
labels = torch.tensor(digits.target, device=device)

torch.manual_seed(0)
np.random.seed(0)
model = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 36, 10)).to(
    device
)
optimizer = torch.optim.AdamW(model.parameters(), 0.003)
mixup_fn = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, mode="elem", num_classes=10)
criterion = SoftTargetCrossEntropy()

for epoch in range(20):
    mixup_fn.mixup_enabled = epoch < 15
    for rows in torch.randperm(1501, device=device).split(128):  # the last batch is odd
        x, target = mixup_fn(images[rows], labels[rows])
        loss = criterion(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"held-out error: {(model(images[1501:]).argmax(1) != labels[1501:]).float().mean():.3f}")
