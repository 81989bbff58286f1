"""`adamix compare`: several methods over several seeds."""

import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from adamix_ext.errors import UserError
from adamix_ext.runs.files import read_json, write_json
from adamix_ext.runs.folders import claim_folder, numbered_folders
from adamix_ext.runs.machine import choose_device
from adamix_ext.runs.options import Options, checked, defaults, refuse_unused
from adamix_ext.train import comparison, stored
from adamix_ext.train.config import Config
from adamix_ext.train.footprint import expect_run_to_fit
from adamix_ext.train.methods import COMPARED
from adamix_ext.train.recipes import resolve, source_of, unused_options
from adamix_ext.train.run import Loader, new_loader, train

_SEEDS, _MOST_SEEDS = 3, 1000
_RESULTS, _PLAN = "compare.json", "plan.json"


def parse_method(text: str) -> dict[str, Any]:
    """The options of NAME[:OPTION=VALUE]..., such as adamixup:fold=3:policy=paper."""
    name, *settings = text.split(":")
    options: dict[str, Any] = {"method": name}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UserError(f"a method is NAME or NAME:OPTION=VALUE, got {text!r}")
        options[key] = value
        with suppress(tomllib.TOMLDecodeError):  # a bare word stays a string
            options[key] = tomllib.loads(f"value = {value}")["value"]
    return checked(Config, options)


def compare(
    given: Options,
    methods: list[str] | None = None,
    seeds: int | None = None,
    out: Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    flags: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Runs each method under `seeds` seeds, from the given seed on.

    Returns a row for each, and then for any other method that has finished runs in `out`.
    """
    if out is None:
        data = Path(given.get("data", defaults(Config)["data"]))
        *used, out = numbered_folders(f"{data.absolute().stem}-compare")
        out = used[-1] if resume and used else out
    plan = _stored_plan(out) if resume else {}
    shared = plan.get("options", {}) | dict(given)
    methods = plan.get("methods", list(COMPARED)) if methods is None else methods
    seeds = plan.get("seeds", _SEEDS) if seeds is None else seeds
    if not methods or not 1 <= seeds <= _MOST_SEEDS:
        raise UserError(
            f"a comparison needs a method and 1 to {_MOST_SEEDS} seeds, "
            f"got {len(methods)} and {seeds}"
        )
    first = shared.get("seed", 0)
    checked(Config, {"seed": first + seeds - 1})

    def options_of(method: str, seed: int) -> dict[str, Any]:
        return {"split_seed": seed} | shared | parse_method(method) | {"seed": seed}

    load, is_new = new_loader(), not plan
    if "checksums" in plan:
        _expect_same_comparison(out, plan, shared, load)
    elif is_new:
        plan = {"options": shared, "checksums": _checksums(shared, load)}
    new = [method for method in methods if not _folder(out, method).exists()]
    variants = {method: options_of(method, first) for method in methods}
    compiled = _check(variants, new, flags if is_new else (), load)
    every = list(dict.fromkeys([*methods, *plan.get("started", [])]))
    with claim_folder(out, _RESULTS if resume else None):
        if not (out / _RESULTS).exists():
            write_json(out / _RESULTS, [])
        write_json(out / _PLAN, plan | {"methods": methods, "seeds": seeds, "started": every})
        for seed in range(first, first + seeds):
            for method in methods:
                # A row that alone was compiled would look faster than its method is.
                options = {"compile": compiled} | options_of(method, seed)
                train(options, _folder(out, method) / f"seed-{seed}", resume, quiet, load=load)
        rows = comparison.rows_of({method: _folder(out, method) for method in every})
        comparison.draw(out / "compare.png", Path(source_of(shared).data).name, rows)
        write_json(out / _RESULTS, rows)
    return rows


def _folder(out: Path, method: str) -> Path:
    return out / re.sub(r"[^\w.=+-]", "_", method)


def _stored_plan(out: Path) -> dict[str, Any]:
    if (out / _PLAN).exists():
        return read_json(out / _PLAN)
    if not (out / _RESULTS).exists():
        return {}
    # Release 0.1 gave every seed the same split. It stored no plan, so only each run can check
    # its options and data.
    return {
        "options": {"as_release": "0.1", "split_seed": 0},
        "methods": ["none", "mixup", "adamixup"],
        "started": [row["method"] for row in read_json(out / _RESULTS)],
    }


def _checksums(options: Options, load: Loader) -> dict[str, int]:
    return load(source_of({"split_seed": options.get("seed", 0)} | dict(options))).checksums


def _expect_same_comparison(
    out: Path, plan: Mapping[str, Any], shared: Options, load: Loader
) -> None:
    before = dict.fromkeys(shared, "automatic") | defaults(Config) | plan["options"]
    if "split_seed" not in plan["options"]:
        before["split_seed"] = "each run's seed"
    del before["seed"]
    stored.expect_same(out / _PLAN, before, shared)
    moved = {"data": shared["data"]} if "data" in shared else {}
    stored.expect_same(out / _PLAN, plan["checksums"], _checksums(plan["options"] | moved, load))


def _check(
    variants: Mapping[str, Options], new: Collection[str], flags: Collection[str], load: Loader
) -> bool:
    """Refuses what any run would, before the first. Returns whether one would compile by itself."""
    compiled, idle = False, []
    for method, options in variants.items():
        data = load(source_of(options))
        device = choose_device(options.get("device", "auto"))
        config = resolve(options, data, device)
        expect_run_to_fit(config, data, device)
        compiled |= config.compile and "compile" not in options
        own, unused = parse_method(method), unused_options(config, data)
        refuse_unused(own if method in new else (), unused | {"seed": "on a single method"})
        idle.append(unused | dict.fromkeys(own, "as each method that uses it sets its own"))
    refuse_unused(
        flags, {name: why for name, why in idle[0].items() if all(name in u for u in idle)}
    )
    return compiled
