"""`adamix compare`: several methods over several seeds."""

import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from adamix_ext import migrations
from adamix_ext.data.dataset import Dataset, Loader
from adamix_ext.errors import UserError
from adamix_ext.runs.files import read_json, write_json
from adamix_ext.runs.folders import claim_folder, earlier_folders, new_folder
from adamix_ext.runs.machine import choose_device
from adamix_ext.runs.options import Options, checked, defaults, refuse_unused
from adamix_ext.train import comparison, stored
from adamix_ext.train.config import Config
from adamix_ext.train.footprint import expect_run_to_fit
from adamix_ext.train.recipes import data_options, resolve, unused_options
from adamix_ext.train.run import train
from adamix_ext.train.tasks import task_of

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
    stem, loader, plan = f"{Path(data_options(given).data).stem}-compare", Loader(), {}
    if resume and not out:
        out = next(iter(earlier_folders(stem)), None)
    with ExitStack() as stack:
        if out:
            stack.enter_context(claim_folder(out, *([_PLAN, _RESULTS] if resume else [])))
            plan = _stored_plan(out, given, loader)
        shared = plan.get("options", {}) | dict(given)
        first, seeds = shared.get("seed", 0), plan.get("seeds", _SEEDS) if seeds is None else seeds
        if methods == [] or not 1 <= seeds <= _MOST_SEEDS:
            raise UserError(f"a comparison needs a method and 1 to {_MOST_SEEDS} seeds")
        checked(Config, {"seed": first + seeds - 1})

        def options_of(method: str, seed: int) -> dict[str, Any]:
            return {"split_seed": seed} | shared | parse_method(method) | {"seed": seed}

        data = _first_data(shared, loader)
        methods = methods or plan.get("methods") or list(task_of(data.target).compared)
        variants = {method: options_of(method, first) for method in methods}
        new = [method for method in methods if method not in plan.get("started", [])]
        compiled = _check(variants, new, () if plan else flags, loader)
        out = out or stack.enter_context(claim_folder(new_folder(stem)))
        every = list(dict.fromkeys([*methods, *plan.get("started", [])]))
        plan = plan or {"options": shared, "checksums": {"data_checksum": data.checksum}}
        plan |= {"methods": methods, "seeds": seeds, "started": every}
        write_json(out / _PLAN, plan | {"format_version": migrations.FORMAT_VERSION})
        for seed in range(first, first + seeds):
            for method in methods:
                # A row that alone was compiled would look faster than its method is.
                options = {"compile": compiled} | options_of(method, seed)
                train(options, _folder(out, method) / f"seed-{seed}", resume, quiet, loader=loader)
        rows = comparison.rows_of({method: _folder(out, method) for method in every})
        comparison.draw(out / "compare.png", Path(data_options(shared).data).name, rows)
        write_json(out / _RESULTS, rows)
    return rows


def _folder(out: Path, method: str) -> Path:
    return out / re.sub(r"[^\w.=+-]", "_", method)


def _first_data(options: Options, loader: Loader) -> Dataset:
    return loader.load(data_options({"split_seed": options.get("seed", 0), **options}))


def _stored_plan(out: Path, given: Options, loader: Loader) -> dict[str, Any]:
    """Empty for a new comparison. Refuses one of other options or data."""
    plan = read_json(out / _PLAN) if (out / _PLAN).exists() else {}
    rows = read_json(out / _RESULTS) if (out / _RESULTS).exists() else []
    runs = [run for run in sorted(out.glob("*/seed-*/")) if "=" not in run.parent.name]
    options = stored.stored_options(runs[0], loader, given.get("data")) if runs else {}
    plan = migrations.upgraded_plan(plan, [row["method"] for row in rows], options)
    if "checksums" in plan:
        before = dict.fromkeys(given, "automatic") | defaults(Config) | {"split_seed": "each run's"}
        stored.expect_same(out / _PLAN, before | plan["options"], {**given, "seed": "auto"})
        moved = {"data": given["data"]} if "data" in given else {}
        data = _first_data(plan["options"] | moved, loader)
        stored.expect_same_data(out / _PLAN, plan["checksums"], data)
    return plan


def _check(
    variants: Mapping[str, Options], new: Collection[str], flags: Collection[str], loader: Loader
) -> bool:
    """Refuses what any run would, before the first. Returns whether one would compile by itself."""
    compiled, idle = False, []
    for method, options in variants.items():
        data = loader.load(data_options(options))
        device = choose_device(options.get("device", "auto"))
        config = resolve(options, data, device)
        expect_run_to_fit(config, data, device)
        compiled |= config.compile and "compile" not in options
        own, unused = parse_method(method), unused_options(config, data)
        refuse_unused(own if method in new else (), unused | {"seed": "on a single method"})
        idle.append(unused | dict.fromkeys(own, "as each method that uses it sets its own"))
    for_all = {name: why for name, why in idle[0].items() if all(name in each for each in idle)}
    refuse_unused(flags, for_all)
    return compiled
