"""Noisy copies and MixUp on a table of features with a real-valued target."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from torch import nn

from adamix_ext.nn import MixUp, NoisyCopies

table = load_diabetes()
columns = torch.cat((torch.tensor(table.data), torch.tensor(table.target)[:, None]), 1).float()
columns = (columns - columns[:350].mean(0)) / columns[:350].std(0)
features, target = columns[:, :-1], columns[:, -1:]

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.003)
noisy, mixup = NoisyCopies(copies=4, std=0.3), MixUp(alpha=0.4)

for _ in range(40):
    for rows in torch.randperm(350).split(64):
        x, y = mixup(*noisy(features[rows], target[rows]))
        loss = F.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

unexplained = F.mse_loss(model(features[350:]), target[350:]) / target[350:].var()
print(f"held-out error, as a share of the variance: {unexplained:.3f}")
