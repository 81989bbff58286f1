"""MixUp in scikit-learn's cross-validation, through skorch."""

from typing import Any

import torch
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from torch import Tensor, nn

from adamix_ext.nn import MixUp

x, y = load_wine(return_X_y=True)
mixup = MixUp(num_classes=3, alpha=0.4)


class MixUpClassifier(NeuralNetClassifier):
    def train_step_single(self, batch: list[Tensor], **fit_params: Any) -> dict[str, Tensor]:
        return super().train_step_single(mixup(*batch), **fit_params)


torch.manual_seed(0)
network = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 3))
classifier = MixUpClassifier(
    network,
    criterion=nn.CrossEntropyLoss,  # which takes soft labels
    optimizer=torch.optim.Adam,
    max_epochs=20,
    train_split=None,
    iterator_train__shuffle=True,
    verbose=0,
)
accuracy = cross_val_score(make_pipeline(StandardScaler(), classifier), x.astype("float32"), y)
print(f"cross-validated error: {1 - accuracy.mean():.3f}")
