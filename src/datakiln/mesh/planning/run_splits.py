"""Assigns each of a solver's runs to a split, by a glob or by a share."""

import glob
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

import xxhash

from datakiln.core.errors import DataError, warn
from datakiln.core.findings import Findings
from datakiln.core.wording import counted
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.wording import first_few

SplitRule = float | str | tuple[str, ...]
"""A split's share of the runs, or one or several globs of them."""


def assign_splits(runs: Sequence[Run], rules: Mapping[str, SplitRule]) -> dict[str, list[Run]]:
    """Return each split's runs, with `train` first and `test` last. Shares divide the runs that no glob takes."""
    names = sorted(rules, key=lambda name: (name != "train", name == "test", name))
    shares = {name: rule for name in names if isinstance(rule := rules[name], float)}
    patterns = {name: rule for name, rule in rules.items() if not isinstance(rule, float)}
    globs = {name: (rule,) if isinstance(rule, str) else rule for name, rule in patterns.items()}
    splits: dict[str, list[Run]] = {name: [] for name in names}
    left_out, findings = [], Findings()
    contested: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for run in runs:
        homes = [name for name in globs if any(map(run.matches, globs[name]))]
        if len(homes) > 1:
            contested[tuple(homes)].append(run.name)
        if not homes and not shares:
            left_out.append(run.name)
        for name in homes or ([_split_by_share(run, shares)] if shares else []):
            splits[name].append(run)
    for rivals, run_names in contested.items():
        findings.add(
            f"the globs of `{'` and `'.join(rivals)}` in `splits` match the same runs: {first_few(run_names, 100)}.\n"
            f"Narrow them, or give `{rivals[0]}` a share, as in `{rivals[0]}: 1`, which takes "
            "the runs that no glob does."
        )
    findings.refuse()
    for name, members in splits.items():
        if not members:
            raise _empty_split(name, rules[name], names, runs)
    if left_out:
        listed = first_few(left_out, 5)
        warn(f"no glob of `splits` matches {counted(len(left_out), 'run')}, which the dataset leaves out: {listed}.")
    return splits


def _split_by_share(run: Run, shares: Mapping[str, float]) -> str:
    """Choose a run's split by a hash of its design, so that it stays where it is when other runs come or go."""
    place = xxhash.xxh3_64_intdigest(run.design.encode(errors="surrogateescape")) / 2**64 * sum(shares.values())
    bounds = list(accumulate(shares.values()))[:-1]
    return list(shares)[bisect_right(bounds, place)]


def _empty_split(name: str, rule: SplitRule, names: Sequence[str], runs: Sequence[Run]) -> DataError:
    """Return the error for a split that got no run. It proposes globs that give each of the splits `names` one."""
    why = f"its share of {rule:g} falls on none" if isinstance(rule, float) else f"{json.dumps(rule)} matches none"
    problem = f"the split `{name}` is empty: {why} of the {counted(len(runs), 'run')}, named like {runs[0].name}."
    if len(runs) < len(names):
        return DataError(f"{problem}\nThere are fewer runs than splits. Add runs, or remove splits.")
    first, *others = names
    chosen = zip(others, runs[len(runs) - len(others) :], strict=True)
    globs = [f"{split}: {json.dumps(glob.escape(run.name), ensure_ascii=False)}" for split, run in chosen]
    proposal = ", ".join([f"{first}: 1", *globs])
    return DataError(f"{problem}\nChoose runs with globs, and give a share to the rest: `splits: {{{proposal}}}`.")
