"""Three-fold MixUp in a custom loop, on the raw ops."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import adamix_ext

device = "cuda" if torch.cuda.is_available() else "cpu"
digits = load_digits()
images = torch.tensor(digits.data / 16, dtype=torch.float32, device=device)
labels = torch.tensor(digits.target, device=device)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.003)

for _ in range(30):
    for rows in torch.randperm(1500, device=device).split(128):
        x, y = images[rows], labels[rows]
        index, weights = torch.ops.adamix.sample_plan(len(x), 3, 0.5, adamix_ext.new_key(device))
        logits = model(torch.ops.adamix.mix(x, index, weights))
        loss = torch.ops.adamix.mix_cross_entropy(logits, y, index, weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"held-out error: {(model(images[1500:]).argmax(1) != labels[1500:]).float().mean():.3f}")
