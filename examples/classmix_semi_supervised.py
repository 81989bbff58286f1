"""ClassMix between a labelled batch and an unlabelled one, whose labels the model predicts."""

import torch
import torch.nn.functional as F
from torch import nn

from adamix_ext.nn import ClassMix

CLASSES, LABELLED, HELD_OUT = 4, 16, 256
device = "cuda" if torch.cuda.is_available() else "cpu"

# Patches of four colours under noise.
torch.manual_seed(0)
maps = F.interpolate(torch.randn(320, CLASSES, 4, 4), size=24, mode="bilinear").argmax(1)
images = torch.randn(CLASSES, 3)[maps].movedim(-1, 1) + 0.5 * torch.randn(320, 3, 24, 24)
images, maps = images.to(device), maps.to(device)

model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, CLASSES, 1))
optimizer = torch.optim.Adam(model.to(device).parameters(), 0.01)
classmix = ClassMix(CLASSES)

for _ in range(5):
    for unlabelled in images[LABELLED:HELD_OUT].split(LABELLED):
        with torch.no_grad():
            confidence, guesses = model(unlabelled).softmax(1).max(1)
        guesses[confidence < 0.9] = classmix.ignore_index
        # Half of the classes of a labelled image land on each unlabelled one.
        x, y = classmix(unlabelled, guesses, partner=(images[:LABELLED], maps[:LABELLED]))
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

wrong = model(images[HELD_OUT:]).argmax(1) != maps[HELD_OUT:]
print(f"held-out error of pixels: {wrong.float().mean():.3f}")
