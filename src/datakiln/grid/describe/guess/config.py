"""The settings that `datakiln init` writes for grid datasets. Each guess says so in its comment."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from datakiln.core.description import Suggestion
from datakiln.core.description.globs import glob_for
from datakiln.core.errors import DataError, warn
from datakiln.grid.describe.guess.grouping import group_products
from datakiln.grid.describe.guess.outline import FileOutline, files_text, outlines_of, pattern_of
from datakiln.grid.describe.guess.products import Product, products_of
from datakiln.grid.describe.guess.space import guess_grid, guess_mask
from datakiln.grid.describe.guess.timing import guess_splits, guess_time_step, guess_window, source_timing
from datakiln.grid.describe.guess.variables import choose_channels, guess_target, select_settings, variables_setting
from datakiln.grid.format import COORDINATE_CHANNELS, TimeStep
from datakiln.grid.formats.detection import matches
from datakiln.grid.names import PLACES
from datakiln.grid.timeline import Timeline

USUAL_PATCH = 18
LONGEST_SOURCE_NAME = 24


def guess_datasets(arguments: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Return the arguments and the settings of each grid dataset that the arguments make.

    A folder whose files make no grid is left unclaimed, since it can still be packed.
    """
    patterns = {argument: pattern for argument in arguments if (pattern := pattern_of(argument))}
    files: dict[Path, FileOutline] = {}
    for argument, pattern in patterns.items():
        try:
            for outline in outlines_of(pattern, argument, stations_as_points=len(patterns) > 1):
                files.setdefault(outline.path.absolute(), outline)
        except DataError:
            if not _is_folder(argument, patterns):
                raise
    products = products_of(list(files.values()))
    groups, left_out = group_products([each for each in products if _has_channels(each)])
    datasets = [(_arguments_of(group), _dataset_settings(group, patterns)) for group in groups]
    claimed = {argument for own, _ in datasets for argument in own}
    unclaimed = [each for each in patterns if each not in claimed and not _is_folder(each, patterns)]
    for product in [*left_out, *(each for each in products if not _has_channels(each))]:
        if not set(_arguments_of([product])).isdisjoint([*claimed, *unclaimed]):
            if not datasets:
                raise DataError(_why_left_out(product))
            warn(f"{_why_left_out(product).splitlines()[0]} It is left out of the config.")
    if datasets:  # The arguments that were left out, or that repeat others' files, are for no other kind either.
        datasets[0][0].extend(unclaimed)
    return datasets


def _dataset_settings(products: Sequence[Product], patterns: Mapping[Path, Path]) -> list[Suggestion]:
    sources = _named(products)
    step = guess_time_step(products)
    timings = {name: source_timing(each, step) for name, each in sources.items()}
    channels = choose_channels(sources)
    target = guess_target(sources, channels)
    grid = guess_grid(sources)

    own = {
        name: [
            *([Suggestion("points", True, "a guess: its observations are on no grid")] if each.is_points else []),
            *select_settings([variable for source, variable in channels.values() if source == name]),
            *timings[name].settings,
        ]
        for name, each in sources.items()
    }
    if len(products) == 1 and not (grid.setting or products[0].pattern or any(own.values())):
        settings = _plain_source(products[0], patterns, step, list(channels))
    else:
        blocks = [
            Suggestion(
                name, [_path_setting("path", each, patterns), variables_setting(name, each, channels), *own[name]]
            )
            for name, each in sources.items()
        ]
        settings = [Suggestion("sources", blocks), Suggestion("time_step", step, "a guess")]
        if grid.setting:
            settings.append(Suggestion("grid", grid.setting, "a guess: `like` a source, or a `resolution` in degrees"))
        if len(products) > 1 and (mask := guess_mask(sources, channels, target)):
            settings.append(Suggestion("mask", mask, "a guess: cells where it has no value are land"))

    dated = {name: steps for name, each in timings.items() if (steps := each.steps) is not None}
    gridded = [steps for name, steps in dated.items() if not sources[name].is_points]
    complete = set.intersection(*gridded) if gridded else set.union(*dated.values())
    if not any(each.is_dated and each.places and not each.is_points for each in products):
        complete &= set.union(*(steps for name, steps in dated.items() if sources[name].is_points))
    if not (labelled := complete & dated.get(channels[target][0], complete)):
        listed = " and ".join(files_text(each.files) for each in products if each.is_dated)
        raise DataError(f"{listed} have no time step in common.\nGive `init` files of one period, or one product.")
    timeline = Timeline(step, next(each for each in products if each.is_dated).times[0].calendar)
    splits = guess_splits(sorted(set(timeline.dates_of(sorted(labelled))["year"].tolist())))
    return [
        *settings,
        Suggestion("target", target, "a guess: name the channel to predict"),
        Suggestion("splits", splits, "first and last year"),
        Suggestion("window", guess_window(timeline, splits, complete, labelled), "time steps in a sample"),
        Suggestion("patch", min(USUAL_PATCH, max(1, min(grid.shape) // 2)), "cells along its side"),
        *(
            [Suggestion("wrap", True, "patches cross the longitude seam")]
            if grid.is_full_circle and grid.shape[1] > 2
            else []
        ),
    ]


def _plain_source(
    product: Product, patterns: Mapping[Path, Path], step: TimeStep, channels: list[str]
) -> list[Suggestion]:
    """Return the settings that name a product which is on its grid and step already."""
    settings = [_path_setting("source", product, patterns)]
    if len(product.files) == 1 and product.files[0].is_table:
        found = product.files[0].contents.coordinates
        roles = (*PLACES, "time", *COORDINATE_CHANNELS[step])
        settings.append(Suggestion("coordinates", {role: found[role].strip() for role in roles if role in found}))
    unused = [each.name for each in product.variables.values() if each.name not in channels]
    comment = "the channels" + (f"; not {', '.join(unused)}, with several depths or the like" if unused else "")
    return [
        *settings,
        Suggestion("time_step", step),
        Suggestion("columns", [*COORDINATE_CHANNELS[step], *channels], comment),
    ]


def _path_setting(key: str, product: Product, patterns: Mapping[Path, Path]) -> Suggestion:
    """Name a product's files as the user did if they can be, else by a glob, else in a list."""
    if product.pattern:
        return Suggestion(key, product.pattern, "a guess: the names date the files")
    paths, argument = [file.path for file in product.files], product.files[0].argument
    if set(matches(patterns[argument])) != set(paths):
        return Suggestion(key, paths[0] if len(paths) == 1 else glob_for(paths) or paths)
    is_packable = key == "source" and _is_folder(argument, patterns)
    comment = "to pack the files instead, name their folder, with `kind: archive`" if is_packable else ""
    return Suggestion(key, patterns[argument], comment)


def _named(products: Sequence[Product]) -> dict[str, Product]:
    """Name each source after the folder that it has to itself, or else after the first word of its file."""
    sources: dict[str, Product] = {}
    for product in products:
        path = product.files[0].path.absolute()
        has_folder = len(product.files) > 1 and all(
            each is product or each.files[0].path.absolute().parent != path.parent for each in products
        )
        text = f"{path.parent.name if has_folder else ''} {path.name.partition('.')[0]} {next(iter(product.variables))}"
        words = re.findall(r"[a-z][a-z0-9]*", text.lower())
        name = stem = (words[0] if words else "source")[:LONGEST_SOURCE_NAME]
        number = 1
        while name in sources:
            name = f"{stem}_{(number := number + 1)}"
        sources[name] = product
    return sources


def _has_channels(product: Product) -> bool:
    return any(not each.problem for each in product.variables.values())


def _why_left_out(product: Product) -> str:
    """Return why a product makes no dataset, with the remedy on a second line."""
    files = files_text(product.files)
    problems = [each.problem for file in product.files for group in file.contents.groups for each in group.variables]
    if not _has_channels(product):
        return next(
            filter(None, problems), f"{files} has no variable of numbers besides its coordinates.\nCheck the path."
        )
    if not (product.role or product.is_dated):
        return f"{files}: {next((each.problem for each in product.times if each.problem), 'it has no times.')}"
    beside = "give it to `init` together with a dated grid or points that it overlaps"
    if product.places is None:
        return (
            f"{files} has no latitude and longitude, and no other source has data at its times.\n"
            f"If it is a series, {beside}. If it has places, name them `latitude` and `longitude`."
        )
    return (
        f"{files} has no dates, and no dated source has data in its region.\n"
        f"If it is {'static' if product.role == 'static' else 'a climatology'}, {beside}. "
        "If it has dates, name them `time`."
    )


def _arguments_of(products: Iterable[Product]) -> list[Path]:
    return list(dict.fromkeys(file.argument for product in products for file in product.files))


def _is_folder(argument: Path, patterns: Mapping[Path, Path]) -> bool:
    """Say whether an argument is a folder of files, as opposed to a file, a glob or a Zarr store."""
    return patterns[argument] != argument
