"""Calls on a batch so small that only the host's time counts: python -m bench.host_time.

On a GPU, that is all of their cost up to a few megabytes.
"""

import statistics

import torch

import adamix_ext
from adamix_ext.runs.files import write_json
from bench import measure, module_cases
from bench.contest import Run
from bench.machine import RESULTS, describe_machine

SHAPE, CALLS = (8, 3, 8, 8), 200


def contests() -> dict[str, tuple[Run, Run]]:
    """Our call and its peer's."""
    pairs = {}
    for ours, name in ("nn in place", "`nn.MixUp`"), ("timm", "The timm drop-in"):
        for cut in False, True:
            runs = module_cases.transform("cpu", SHAPE, ours, cut).runs
            pairs[f"{name}, {'cuts' if cut else 'blends'}; timm"] = runs["adamix"], runs["timm"]
    x, (index, weights) = torch.randn(SHAPE), adamix_ext.sample_plan(SHAPE[0], 2, 1.0)
    pairs["`torch.ops.adamix.mix`; `torch.ops.aten.add`"] = (
        lambda: torch.ops.adamix.mix(x, index, weights),
        lambda: torch.ops.aten.add(x, x),
    )
    return pairs


def main() -> None:
    rows = {}
    for name, pair in contests().items():
        rounds = [[measure.seconds(run, CALLS) for run in pair] for _ in range(51)]
        rows[name] = [round(1e6 * statistics.median(t), 2) for t in zip(*rounds, strict=True)]
        print(f"{name:50}{rows[name]}")
    write_json(RESULTS / "host-time.json", describe_machine("cpu") | {"shape": SHAPE, "rows": rows})


if __name__ == "__main__":
    main()
