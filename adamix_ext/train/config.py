"""The options of `adamix train`."""

from dataclasses import dataclass
from typing import Literal

from adamix_ext.runs.options import AUTOMATIC, option
from adamix_ext.train.models import MODELS

METHOD_NAMES = (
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
)


@dataclass(frozen=True, kw_only=True)
class Config:
    """With every choice made; see recipes.py."""

    data: str = option(
        "digits",
        "A folder of class folders, a CSV table, an .npz file or an IDX folder; "
        "or digits, mnist, fashion, svhn, cifar10 or cifar100.",
    )
    target: str = option("", "The column of a table that holds the classes.")
    method: str = option("adamixup", "The augmentation.", choices=METHOD_NAMES)
    model: str = option(AUTOMATIC, f"{', '.join(MODELS)}, or a pretrained timm/NAME.")
    epochs: int = option(AUTOMATIC, "Passes over the training data.", 1)
    equal_cost: bool = option(
        False, "Shorten the run, so that the model sees as many samples as with no augmentation."
    )
    seed: int = option(0, "Of the weights, the order and the augmentation.", 0, 2**32 - 1)

    fold: int = option(2, "Samples in a mix.", 2, 64)
    alpha: float = option(1.0, "The Beta or Dirichlet parameter of MixUp and CutMix.", 1e-30)
    policy: Literal["light", "paper"] = option(
        "light", "AdaMixUp's generator; the paper's is a second copy of the model."
    )
    alternate: bool = option(False, "Take a class step, then an intrusion step, on each batch.")
    intrusion_weight: float = option(
        AUTOMATIC, "Of the intrusion loss. The paper's is 1; 0 leaves out the discriminator.", 0
    )
    clean_share: float = option(0.25, "The samples that adamixup+ leaves unmixed.", 0, 0.99)
    cut_share: float = option(AUTOMATIC, "The batches of images that get CutMix.", 0, 1)
    fade: bool = option(AUTOMATIC, "Mix ever fewer samples from 60% of the run, and none from 90%.")
    smoothing: float = option(0.0, "Label smoothing, with any method.", 0, 0.99)
    hidden: bool = option(False, "Mix the features before the last layer, and not the inputs.")
    copies: int = option(AUTOMATIC, "Noisy copies of each sample, with any method.", 0, 1024)
    noise_std: float = option(0.1, "Of the noise, on normalised inputs.", 0)
    offline: bool = option(False, "Give each sample the same noisy copies in every epoch.")
    pad: int = option(AUTOMATIC, "Pixels of padding before a random crop.", 0, 1024)
    flip: bool = option(AUTOMATIC, "Mirror half of the training images.")

    width: float = option(1.0, "Multiplies the width of every layer.", 0.01, 64)
    pretrained: bool = option(True, "Start a timm model from its published weights.")
    freeze: bool = option(False, "Train only the head of a pretrained model.")
    freeze_norm: bool = option(AUTOMATIC, "Keep a pretrained model's batch statistics.")
    normalise: Literal["data", "model"] = option(
        AUTOMATIC, "By the training data's mean and spread, or as a timm model was trained."
    )
    optimizer: Literal["adam", "adamw", "sgd"] = option(AUTOMATIC, "SGD has momentum 0.9.")
    lr: float = option(AUTOMATIC, "The peak learning rate, between warm-up and a cosine decay.", 0)
    head_factor: float = option(AUTOMATIC, "Multiplies it for the last layer.", 0, 1e6)
    weight_decay: float = option(AUTOMATIC, "PyTorch's weight_decay.", 0)
    batch_size: int = option(AUTOMATIC, "For each process.", 2)

    fraction: float = option(1.0, "The share of each class to train on.", 1e-9, 1)
    val_fraction: float = option(
        0.0, "The share of the training data held out to validate.", 0, 0.9
    )
    test_fraction: float = option(
        0.2, "The share held out where the data has one split.", 1e-9, 0.9
    )
    split_seed: int = option(0, "Of those three draws.", 0, 2**32 - 1)
    ignore: str = option("", "Comma-separated columns or folders to leave out.")
    categories: str = option(
        "", "Comma-separated columns that hold categories, whatever they look like."
    )
    decimal: Literal["auto", "point", "comma"] = option("auto", "A table's decimal mark.")
    channels: Literal["auto", "first", "last"] = option("auto", "The channel axis of an .npz.")
    folders: Literal["auto", "classes", "splits"] = option(
        "auto", "What the subfolders of --data are."
    )
    image_size: int = option(
        AUTOMATIC, "The side to which images are scaled, from files or for a timm model.", 0, 4096
    )
    fit: Literal["whole", "centre", "random"] = option(
        AUTOMATIC, "The part of an image file to use; random takes resized crops in training."
    )
    resident_gb: float = option(
        4.0, "A folder larger than this loads by batches; on a GPU, so does an array.", 0
    )
    eval_every: int = option(1, "Epochs between evaluations; the scored epochs always have one.", 1)
    as_release: Literal["current", "0.1"] = option(
        "current", "Read the data and choose open options as this release did."
    )

    device: str = option("auto", "cpu, cuda or cuda:N.")
    precision: Literal["bfloat16", "float32"] = option(
        AUTOMATIC, "bfloat16 where the device has it natively."
    )
    compile: bool = option(
        AUTOMATIC, "Use torch.compile; by default on a GPU, from 20,000 steps on."
    )
    cuda_graph: bool = option(True, "Replay each step as one CUDA graph, on a single GPU.")
    workers: int = option(4, "Processes that load those batches.", 0, 256)


# A run may resume under other values of these.
MACHINE_OPTIONS = frozenset({"device", "precision", "compile", "cuda_graph", "workers"})
