"""A LightningModule that fine-tunes a timm ViT with AdaMixUp, layer decay and a fading `prob`."""

import lightning
import timm
import timm.optim
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from adamix_ext.nn import AdaMixUp

EPOCHS = 8


class FineTuner(lightning.LightningModule):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.ada = AdaMixUp(model, one_pass=True, cutmix_alpha=1.0)

    def on_train_epoch_start(self) -> None:
        self.ada.prob = min(2 - 2 * (self.current_epoch + 1) / EPOCHS, 1)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self.ada(*batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # timm reads the layers' depths and the no-decay list from the model, not from a wrapper.
        optimizer = timm.optim.create_optimizer_v2(
            self.ada.model, "adamw", lr=0.004, weight_decay=0.05, layer_decay=0.8
        )
        for group in optimizer.param_groups:
            group["lr"] *= group.pop("lr_scale")  # a timm scheduler would do this itself
        own = [*self.ada.policy.parameters(), *self.ada.discriminator.parameters()]
        optimizer.add_param_group({"params": own, "lr": 0.001})
        return optimizer


digits = load_digits()
images = torch.tensor(digits.images[:, None] / 8 - 1, dtype=torch.float32)
labels = torch.tensor(digits.target)

torch.manual_seed(0)
# Small and untrained, so that it runs anywhere. For real data: pretrained=True, at its own size.
small = {"img_size": 8, "patch_size": 4, "in_chans": 1, "embed_dim": 48, "depth": 2}
vit = timm.create_model("vit_tiny_patch16_224", num_classes=10, **small)
quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
lightning.Trainer(max_epochs=EPOCHS, devices=1, enable_model_summary=False, **quiet).fit(
    FineTuner(vit), DataLoader(TensorDataset(images[:1500], labels[:1500]), 50, shuffle=True)
)

predicted = vit.eval()(images[1500:]).argmax(1)
print(f"held-out error: {(predicted != labels[1500:]).float().mean():.3f}")
