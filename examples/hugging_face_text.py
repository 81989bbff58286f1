"""MixUp of token embeddings for a Hugging Face classifier, under its Trainer.

The mix belongs in compute_loss. A collator would mix the evaluation batches too, and soft labels
passed as `labels` make the model switch itself to binary cross-entropy.
"""

import tempfile
from typing import Any

import torch
import transformers

from adamix_ext.nn import MixCrossEntropyLoss, MixUp

CLASSES, WORDS, LENGTH = 3, 30, 12


class MixUpTrainer(transformers.Trainer):
    # A mix attends to every position at which either of its texts has a token.
    mixup = MixUp(CLASSES, alpha=0.4, roles={"attention_mask": "union"})
    criterion = MixCrossEntropyLoss()

    def compute_loss(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, *arguments, **options)
        embedded = self.model.get_input_embeddings()(inputs["input_ids"])
        x = {"inputs_embeds": embedded, "attention_mask": inputs["attention_mask"]}
        x, soft_labels = self.mixup(x, inputs["labels"])
        return self.criterion(model(**x).logits, soft_labels)


def text(label: int) -> dict[str, Any]:
    """Random words, most of them from the class's own ten, and then padding."""
    topic = torch.where(torch.rand(LENGTH) < 0.8, label, torch.randint(CLASSES, (LENGTH,)))
    mask = (torch.arange(LENGTH) < torch.randint(5, LENGTH + 1, ())).long()
    words = 1 + 10 * topic + torch.randint(10, (LENGTH,))
    return {"input_ids": words * mask, "attention_mask": mask, "labels": label}


torch.manual_seed(0)
texts = [text(number % CLASSES) for number in range(800)]
config = transformers.BertConfig(
    vocab_size=WORDS + 1,
    hidden_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=64,
    num_labels=CLASSES,
)
with tempfile.TemporaryDirectory() as folder:
    trainer = MixUpTrainer(
        transformers.BertForSequenceClassification(config),
        transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            learning_rate=0.003,
            num_train_epochs=5,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        ),
        train_dataset=texts[:600],
    )
    trainer.train()
    held_out = trainer.predict(texts[600:])

print(f"held-out error: {(held_out.predictions.argmax(1) != held_out.label_ids).mean():.3f}")
