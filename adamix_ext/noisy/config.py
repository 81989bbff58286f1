from dataclasses import dataclass
from typing import Literal

from adamix_ext.runs.options import option


@dataclass(frozen=True)
class NoisyConfig:
    criterion: Literal["sse", "mse", "minibatch"] | None = option(
        None, "By default the paper's four panels, or mse for a table."
    )
    copies: int = option(4, "K, the number of noisy copies.", 1, 2**20)
    tau: float | None = option(None, "The noise has variance tau² / n; 1 by default.", 0, 1e9)
    noise_std: float | None = option(
        None, "The noise's standard deviation, in place of tau.", 0, 1e9
    )
    epochs: int = option(1000, "Passes over the data and its copies.", 1, 10**7)
    seed: int = option(0, "Of the data, the split and the noise.", 0, 2**32 - 1)
    replicates: int = option(1, "Runs with independent noise, batched in one tensor.", 1, 4096)
    model: Literal["linear", "mlp"] = option("linear", "The MLP has 32 tanh units.")
    lr: float | None = option(None, "The learning rate η of plain descent and of the copies.", 0)
    batch_size: int | None = option(None, "Rows in a mini-batch; by default a quarter of n.", 1)
    shuffle: bool | None = option(
        None, "Reorder mini-batches in each epoch; by default for a table."
    )
    n: int = option(20, "Training rows of the synthetic problem.", 2)
    m: int = option(15, "Its features.", 1)
    data: str = option("", "A CSV table, in place of the synthetic problem.")
    target: str = option("", "The column to predict.")
    ignore: str = option("", "Comma-separated columns that are no features.")
    categories: str = option(
        "", "Comma-separated columns that hold categories, whatever they look like."
    )
    decimal: Literal["auto", "point", "comma"] = option("auto", "The table's decimal mark.")
    test_fraction: float = option(0.2, "The share of a table's rows that is held out.", 0, 0.9)
    device: str = option("cpu", "cpu, cuda or cuda:N.")

    def unused_options(self) -> dict[str, str]:
        """Why each would have no effect."""
        unused = dict.fromkeys(("n", "m"), "on a table")
        if not self.data:
            names = "ignore", "categories", "decimal", "test_fraction"
            unused = dict.fromkeys(names, "without --data")
        if (self.criterion or ("mse" if self.data else "minibatch")) != "minibatch":
            unused |= dict.fromkeys(("batch_size", "shuffle"), "without --criterion minibatch")
        return unused
