"""What a device pays for having no kernels: python -m bench.reference_cost."""

from collections.abc import Callable

import torch

import adamix_ext as ax
from adamix_ext.nn import MixUp
from adamix_ext.runs.files import write_json
from bench import measure
from bench.machine import RESULTS, describe_machine


def calls(device: str) -> dict[str, Callable[[], object]]:
    x, y = torch.rand(128, 3, 32, 32, device=device), torch.randint(1000, (128,), device=device)
    logits, key = torch.randn(128, 1000, device=device, requires_grad=True), ax.new_key(device)
    plan, mixup = ax.sample_plan(128, 2, 1.0, key), MixUp(1000)
    return {
        "`sample_plan`": lambda: ax.sample_plan(128, 2, 1.0, key),
        "`mix`": lambda: ax.mix(x, *plan),
        "The loss and its gradient": lambda: ax.mix_cross_entropy(logits, y, *plan).backward(),
        "`noisy_copies`, K=4": lambda: ax.noisy_copies(x, 4, 0.1, key),
        "`MixUp`": lambda: mixup(x, y),
    }


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows: dict[str, dict[str, float]] = {}
    for name, call in calls(device).items():
        times: dict[str, list[float]] = {"kernels": [], "reference": []}
        for _ in range(measure.ROUNDS):
            for backend, values in times.items():
                with ax.backends.use(backend):
                    values += measure.in_turns({name: call}, lambda: None, device, rounds=1)[name]
        rows[name] = {backend: measure.summary(values)["us"] for backend, values in times.items()}
        print(name, rows[name])
    write_json(RESULTS / f"reference-{device}.json", describe_machine(device) | {"rows": rows})


if __name__ == "__main__":
    main()
