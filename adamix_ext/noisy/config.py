from dataclasses import dataclass, fields
from typing import Literal

from adamix_ext.data.options import DRAW, TABLE, DataOptions
from adamix_ext.runs.options import option, unused_in

# Of the data's options, those that a table has, and that this command doesn't set itself.
TABLE_OPTIONS = {"data", "test_fraction", "group_duplicates"} | {
    field.name for field in fields(DataOptions) if TABLE in field.metadata["needs"]
}
_SYNTHETIC, _MINIBATCH = "the synthetic problem", "--criterion minibatch"


@dataclass(frozen=True, kw_only=True)
class NoisyConfig(DataOptions):
    criterion: Literal["sse", "mse", "minibatch"] | None = option(
        None, "The loss; by default the paper's four panels, or mse for a table."
    )
    copies: int = option(4, "K, the number of noisy copies.", 1, 2**20)
    tau: float | None = option(None, "The noise has variance tau² / n; 1 by default.", 0, 1e9)
    noise_std: float | None = option(
        None, "The noise's standard deviation, in place of tau.", 0, 1e9
    )
    epochs: int = option(1000, "Passes over the data and its copies.", 1, 10**7)
    seed: int = option(0, "Seed for the data, the split and the noise.", 0, 2**32 - 1)
    replicates: int = option(1, "Runs with independent noise, batched in one tensor.", 1, 4096)
    model: Literal["linear", "mlp"] = option("linear", "The model; the MLP has 32 tanh units.")
    lr: float | None = option(None, "The learning rate η of plain descent and of the copies.", 0)
    batch_size: int | None = option(
        None, "Rows in a mini-batch; by default a quarter of n.", 1, needs=[_MINIBATCH]
    )
    shuffle: bool | None = option(
        None, "Reorder mini-batches in each epoch; by default for a table.", needs=[_MINIBATCH]
    )
    n: int = option(20, "The number of training rows.", 2, needs=[_SYNTHETIC])
    m: int = option(15, "The number of features.", 1, needs=[_SYNTHETIC])
    data: str = option("", "A CSV table, in place of the synthetic problem.")
    test_fraction: float = option(0.2, "The share of the rows held out.", 0, 0.9, needs=[TABLE])
    device: str = option("cpu", "cpu, cuda or cuda:N.")

    def unused_options(self) -> dict[str, str]:
        has_batches = (self.criterion or ("mse" if self.data else "minibatch")) == "minibatch"
        traits = {TABLE, DRAW} if self.data else {_SYNTHETIC}
        return unused_in(NoisyConfig, traits | {_MINIBATCH} if has_batches else traits)
