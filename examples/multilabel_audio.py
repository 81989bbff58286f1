"""Tags for waveforms: noise at a random signal-to-noise ratio, then MixUp and CutMix in time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.nn import MixUp, NoisyCopies

TAGS, LENGTH = 4, 1024

# Each tag is a tone, and a clip holds any of them.
torch.manual_seed(0)
tags = torch.rand(640, TAGS) < 0.4
pitches = torch.tensor([0.3, 0.7, 1.2, 2.0])[:, None]
tones = torch.sin(pitches * torch.arange(LENGTH) + 6 * torch.rand(640, TAGS, 1))
clips = (tags[..., None] * tones).sum(1) + 0.3 * torch.randn(640, LENGTH)

model = nn.Linear(33, TAGS)
optimizer = torch.optim.Adam(model.parameters(), 0.03)
noisy = NoisyCopies(copies=1, std=0.0)
mixup = MixUp(alpha=0.4, cutmix_alpha=1.0, cut_axes=1, smoothing=0.1, roles={"y": "multilabel"})


def logits(waves: Tensor) -> Tensor:
    spectra = torch.stft(waves, 64, window=torch.hann_window(64), return_complex=True)
    return model(spectra.abs().mean(2).log1p())


for _ in range(10):
    for rows in torch.randperm(512).split(32):
        x, decibels = clips[rows], torch.empty(len(rows), 1).uniform_(5, 30)
        x, y = noisy(x, tags[rows], std=x.std(1, keepdim=True) * 10 ** (-decibels / 20))
        x, y = mixup(x, y)
        loss = F.binary_cross_entropy_with_logits(logits(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"held-out error of tags: {((logits(clips[512:]) > 0) != tags[512:]).float().mean():.3f}")
