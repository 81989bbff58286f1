"""The options of `adamix train`."""

from dataclasses import dataclass
from typing import Literal

from adamix_ext.data.options import TIMM, DataOptions
from adamix_ext.runs.options import AUTOMATIC, option
from adamix_ext.train.models import MODELS

# What an option may need, beside the traits of the data.
COPIES, CLASSES, OWN_MODEL = "--copies", "classes", "a built-in model"
INPUT_MIXES, UNFROZEN = "mixes of the inputs", "layers that train"
FIXED_CROP = "--fit whole or centre"


@dataclass(frozen=True, kw_only=True)
class Config(DataOptions):
    """With every choice made; see recipes.py. A method's `options` say which of these it uses."""

    method: Literal[
        "adamixup",
        "adamixup+",
        "mixup",
        "mixup+",
        "cutmix",
        "patchmix",
        "fmix",
        "resizemix",
        "noisy",
        "none",
    ] = option(AUTOMATIC, "The augmentation: adamixup+, or for a regression none.")
    model: str = option(AUTOMATIC, f"{', '.join(MODELS)}, or a pretrained timm/NAME.")
    epochs: int = option(AUTOMATIC, "Passes over the training data.", 1)
    equal_cost: bool = option(
        False, "Shorten the run, so that the model sees as many samples as with no augmentation."
    )
    seed: int = option(0, "Seed for the weights, the order and the augmentation.", 0, 2**32 - 1)

    fold: int = option(2, "Samples in a mix.", 2, 64)
    alpha: float = option(1.0, "The Beta or Dirichlet parameter of MixUp and CutMix.", 1e-30)
    policy: Literal["light", "paper"] = option(
        "light", "AdaMixUp's generator; the paper's is a copy of the model.", needs=[INPUT_MIXES]
    )
    alternate: bool = option(False, "Take a class step, then an intrusion step, on each batch.")
    intrusion_weight: float = option(
        AUTOMATIC, "Weight of the intrusion loss; the paper's is 1, and 0 turns it off.", 0
    )
    clean_share: float = option(
        0.25, "The share of samples that adamixup+ leaves unmixed.", 0, 0.99
    )
    cut_share: float = option(AUTOMATIC, "The share of batches of images that get CutMix.", 0, 1)
    pace: bool = option(AUTOMATIC, "Mix only as much as the model overfits.", needs=[CLASSES])
    fade: bool = option(AUTOMATIC, "Mix ever fewer samples from 60% of the run, and none from 90%.")
    smoothing: float = option(0.0, "Label smoothing, with any method.", 0, 0.99, needs=[CLASSES])
    hidden: bool = option(False, "Mix the features before the last layer, and not the inputs.")
    copies: int = option(AUTOMATIC, "Noisy copies of each sample, with any method.", 0, 1024)
    noise_std: float = option(0.1, "Spread of the noise, on normalised inputs.", 0, needs=[COPIES])
    offline: bool = option(False, "Use the same noisy copies in every epoch.", needs=[COPIES])
    pad: int = option(
        AUTOMATIC, "Pixels of padding before a random crop.", 0, 1024, needs=[FIXED_CROP]
    )
    flip: bool = option(AUTOMATIC, "Mirror half of the training images.")

    width: float = option(1.0, "Multiplies the width of every layer.", 0.01, 64, needs=[OWN_MODEL])
    pretrained: bool = option(True, "Start from the model's published weights.", needs=[TIMM])
    freeze: bool = option(False, "Train only the head of a pretrained model.")
    freeze_norm: bool = option(AUTOMATIC, "Keep the published batch statistics.", needs=[UNFROZEN])
    normalise: Literal["data", "model"] = option(
        AUTOMATIC, "Scale inputs by the training data's statistics, or as a timm model was trained."
    )
    optimizer: Literal["adam", "adamw", "sgd"] = option(
        AUTOMATIC, "The optimiser; SGD has momentum 0.9."
    )
    lr: float = option(AUTOMATIC, "The peak learning rate, between warm-up and a cosine decay.", 0)
    head_factor: float = option(AUTOMATIC, "Multiplies the last layer's learning rate.", 0, 1e6)
    weight_decay: float = option(AUTOMATIC, "The optimiser's weight_decay.", 0)
    batch_size: int = option(AUTOMATIC, "Samples in a step, for each process.", 2)
    eval_every: int = option(1, "Epochs between evaluations; the scored epochs always have one.", 1)

    device: str = option("auto", "cpu, cuda or cuda:N.")
    precision: Literal["bfloat16", "float32"] = option(
        AUTOMATIC, "By default bfloat16 for classes of images, where the device has it natively."
    )
    compile: bool = option(AUTOMATIC, "Use torch.compile; by default on a GPU, from 20,000 steps.")
    cuda_graph: bool = option(True, "Replay each step as one CUDA graph, on a single GPU.")
    workers: int = option(4, "Processes that load batches from disk.", 0, 256)


# A run may resume under other values of these.
MACHINE_OPTIONS = frozenset({"device", "precision", "compile", "cuda_graph", "workers"})
