"""AdaMixUp around a torchvision model as it comes."""

import torch
from sklearn.datasets import load_digits
from torchvision.models.resnet import BasicBlock, ResNet

from adamix_ext.nn import AdaMixUp

device = "cuda" if torch.cuda.is_available() else "cpu"
digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32, device=device)
images, labels = images[:, None].expand(-1, 3, -1, -1), torch.tensor(digits.target, device=device)

torch.manual_seed(0)
model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10).to(device)
ada = AdaMixUp(model)
optimizer = torch.optim.Adam(ada.parameters(), 0.001, fused=True)
# As the rate falls to 0, the statistics of batch normalisation catch up with the weights.
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3 * 15)

for _ in range(3):
    for rows in torch.randperm(1500, device=device).split(100):
        loss = ada(images[rows], labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    print(f"α {ada.stats.alpha.item():.2f}, Δ {ada.stats.delta.item():.2f}")

# `model` is still the plain ResNet, now trained.
predicted = model.eval()(images[1500:]).argmax(1)
print(f"held-out error: {(predicted != labels[1500:]).float().mean():.3f}")
