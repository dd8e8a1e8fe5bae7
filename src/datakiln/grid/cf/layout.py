"""Sorting the variables of a file into groups that have the same places and times."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.format import check_size
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, arranged, without_group
from datakiln.grid.cf.packing import Packing, coordinate_values
from datakiln.grid.cf.place_coordinate import PlaceCoordinates, find_places, unplaced_error
from datakiln.grid.cf.place_maps import SERIES, MapLayout, map_layout
from datakiln.grid.cf.points import PointLayout, RaggedLinks
from datakiln.grid.cf.roles import Roles, is_vertical
from datakiln.grid.cf.time_coordinate import TimeCoordinate, find_time
from datakiln.grid.cf.time_records import (
    covered_time,
    lead_time_dimension,
    record_times,
    times_by_lead,
    unlabelled_times,
)
from datakiln.grid.sources.contents import FileContents, RecordTimes, Variable, VariableGroup
from datakiln.grid.timeline import DAY

MAX_LEVELS = 100_000
"""The values of a longer dimension are not listed: it is no axis to select along."""
FEW_VALUES = 10_000_000
"""A variable of this size is decoded in less time than it takes to start a job."""


@dataclass(frozen=True)
class RecordLayout:
    """How variables are stored as records, each of which is a map, or one value of a series."""

    maps: MapLayout
    places: PlaceCoordinates | None
    time: TimeCoordinate | None
    time_dimensions: tuple[str, ...]
    """The records run through all of these, with the last varying fastest."""
    lead_dimension: str | None = None
    """For forecasts that overlap, the dimension along which a lead time is chosen, as a level is."""


@dataclass
class FileLayout:
    """How each variable of a file is stored, and the variables that cannot be read, with the reason."""

    roles: Roles
    layouts: dict[str, RecordLayout | PointLayout] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def contents(self, file_name: str) -> FileContents:
        members: dict[RecordLayout | PointLayout, list[Variable]] = {}
        for name, layout in self.layouts.items():
            members.setdefault(layout, []).append(self._variable(self.roles.arrays[name], layout))
        groups = [self._group(layout, tuple(variables)) for layout, variables in members.items()]
        has_long_chunks = any(self._has_long_chunks(*each) for each in zip(members, groups, strict=True))
        groups.sort(key=lambda group: group.places is None)
        if unreadable := [Variable(name, problem=f"{file_name}: {text}") for name, text in self.problems.items()]:
            groups.append(VariableGroup(tuple(unreadable), None, None))
        return FileContents(tuple(groups), self._coordinate_names(), has_long_chunks)

    def merged_dimension(self, array: NamedArray, layout: RecordLayout) -> str | None:
        """Return the dimension, such as ERA5's `expver`, whose slices each hold other records of one variable.

        It is told by the first and the last record: each must have its values in one slice alone.
        """
        for name, size in array.sizes.items():
            axis = self.roles.axis(name)
            is_physical = axis and any(axis.text(attribute) not in ("", "1") for attribute in ("units", "positive"))
            taken = (*layout.maps.dimensions, *layout.time_dimensions, layout.lead_dimension)
            if not 2 <= size <= 3 or is_physical or name in taken:
                continue
            if layout.time_dimensions and all(array.shape):
                first, last = (_slices_in_use(array, layout, name, end) for end in (slice(0, 1), slice(-1, None)))
                if max(len(first), len(last)) == 1 and (name == "expver" or len(first | last) == 2):
                    return name
        return None

    def _group(self, layout: RecordLayout | PointLayout, variables: tuple[Variable, ...]) -> VariableGroup:
        if isinstance(layout, PointLayout):
            return VariableGroup(variables, *layout.describe())
        if layout.maps.grid:
            rows, columns = (self.roles.sizes.get(name, 1) for name in layout.maps.dimensions)
            # Many records may be averaged into one step, so only their total size can be judged here.
            check_size(rows, columns, 1, math.prod(self.roles.sizes[name] for name in layout.time_dimensions))
        return VariableGroup(variables, layout.maps.grid, self._times(layout))

    def _has_long_chunks(self, layout: RecordLayout | PointLayout, group: VariableGroup) -> bool:
        """Return whether the chunks of a large variable each hold more than two years."""
        stamps = group.times.stamps if group.times else ()
        if isinstance(layout, PointLayout) or len(layout.time_dimensions) != 1 or len(stamps) < 2:
            return False
        spacing = (max(stamps) - min(stamps)) / (len(stamps) - 1)
        for array in (self.roles.arrays[variable.name] for variable in group.variables):
            chunks = dict(zip(array.dimensions, array.chunk_shape() or (), strict=False))
            records = min(chunks.get(layout.time_dimensions[0], 1), len(stamps))
            if (records - 1) * spacing > 2 * 366 * DAY and math.prod(array.shape) > FEW_VALUES:
                return True
        return False

    def _times(self, layout: RecordLayout) -> RecordTimes | None:
        if layout.time and layout.lead_dimension:
            return times_by_lead(self.roles, layout.time, layout.lead_dimension)
        if layout.time:
            return record_times(self.roles, layout.time)
        if layout.time_dimensions:
            return unlabelled_times(layout.time_dimensions[0], self.roles.sizes[layout.time_dimensions[0]])
        is_dated = any(isinstance(each, RecordLayout) and each.time for each in self.layouts.values())
        return None if is_dated else covered_time(self.roles.collection)

    def _variable(self, array: NamedArray, layout: RecordLayout | PointLayout) -> Variable:
        if isinstance(layout, PointLayout):
            taken = {*layout.dimensions, *(each for name in layout.dimensions for each in layout.links.owners(name))}
        else:
            taken = {*layout.maps.dimensions, *layout.time_dimensions, self.merged_dimension(array, layout) or ""}
        levels = {without_group(name): self._level_values(name) for name in array.dimensions if name not in taken}
        return Variable(array.name, array.text("units"), array.text("long_name"), levels, array.is_text)

    def _level_values(self, dimension: str) -> tuple[Any, ...]:
        axis = self.roles.axis(dimension)
        if axis is None or axis.shape[0] > MAX_LEVELS:
            return tuple(range(min(self.roles.sizes[dimension], MAX_LEVELS)))
        values = coordinate_values(axis)
        if axis.is_text:
            return tuple(values.tolist())
        if not np.isfinite(values).all():
            return tuple(range(len(values)))
        if axis.dtype.kind in "iu" and not (values % 1).any():
            return tuple(map(int, values))
        # Through its shortest spelling, the float32 nearest to 0.494 is listed as 0.494, not as 0.49399998784.
        return tuple(float(str(value)) for value in values)

    def _coordinate_names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for layout in reversed(self.layouts.values()):
            if layout.places:
                names |= {"latitude": layout.places.latitude.name, "longitude": layout.places.longitude.name}
            parts = layout.time.parts if layout.time else ()
            names |= {role: part.name for role, part in parts if role in ("time", "year", "month", "day")}
        return names


def file_layout(collection: ArrayCollection, chosen: Mapping[str, str], as_points: bool) -> FileLayout:
    """Work out how each variable is stored. `chosen` is the setting `coordinates`."""
    roles = Roles(collection, chosen)
    finder, result = _LayoutFinder(roles, as_points), FileLayout(roles)
    for array in roles.variables():
        try:
            if layout := finder.layout_of(array):
                result.layouts[array.name] = layout
        except DataError as error:
            result.problems[array.name] = str(error)
    has_places = any(isinstance(each, PointLayout) or each.maps.grid for each in result.layouts.values())
    if result.problems and not has_places:
        raise DataError(next(iter(result.problems.values())))
    if not result.layouts:
        listed = ", ".join(f"{name:.40}" for name in list(roles.arrays)[:20]) or "nothing"
        raise DataError(
            f"it has no variable of numbers that varies by place or by time. It holds: {listed}.\n"
            "Leave the file out, or name its latitude, longitude and time in `coordinates`."
        )
    _join_labels_to_points(result)
    _date_by_only_time(result)
    return result


class _LayoutFinder:
    """Finds the layout of one variable after another. Variables with the same coordinates share one."""

    def __init__(self, roles: Roles, as_points: bool) -> None:
        self._roles, self._as_points, self._links = roles, as_points, RaggedLinks(roles)
        self._maps: dict[PlaceCoordinates, MapLayout | None] = {}

    def layout_of(self, array: NamedArray) -> RecordLayout | PointLayout | None:
        """Return the layout of a variable, or None for one that is no map, series or set of points."""
        roles, own = self._roles, set(array.dimensions)
        if len(own) < len(array.dimensions):
            return None
        owners = {owner: name for name in own for owner in self._links.owners(name)}
        places = find_places(roles, array, own | set(owners))
        maps = self._map_layout(places) if places else SERIES
        if places and maps is None:
            time = find_time(roles, array, own | set(owners))
            used = {owners.get(name, name) for name in (*places.dimensions, *(time.dimensions if time else ()))}
            _check_levels(array, [name for name in array.dimensions if name not in used])
            return PointLayout(
                roles, self._links, tuple(name for name in array.dimensions if name in used), places, time
            )
        if maps is None or array.is_text:
            return None
        others = [name for name in array.dimensions if name not in maps.dimensions]
        time = find_time(roles, array, others)
        lead = lead_time_dimension(roles, time) if time else None
        time_dimensions = tuple(name for name in time.dimensions if name != lead) if time else self._unlabelled(others)
        _check_levels(array, [name for name in others if name not in time_dimensions])
        if places is None:
            spread = [name for name in others if name not in time_dimensions and array.sizes[name] > 1]
            horizontal = [name for name in spread if not ((axis := roles.axis(name)) and is_vertical(axis))]
            if len(horizontal if time_dimensions else spread) >= 2:
                raise unplaced_error(roles, array, spread)
            if not time_dimensions:
                return None
        return RecordLayout(maps, places, time, time_dimensions, lead)

    def _map_layout(self, places: PlaceCoordinates) -> MapLayout | None:
        if places not in self._maps:
            is_gridded = not self._as_points or places.rotation
            self._maps[places] = map_layout(self._roles, places) if is_gridded else None
        return self._maps[places]

    def _unlabelled(self, dimensions: list[str]) -> tuple[str, ...]:
        """Return the dimension that is named as time is, though no array dates it, if there is one."""
        named = (name for name in dimensions if self._roles.dimension_role(name) in ("time", "month", "day of year"))
        return tuple(name for name in named if self._roles.sizes[name] > 1)[:1]


def _check_levels(array: NamedArray, dimensions: list[str]) -> None:
    if empty := [name for name in dimensions if not array.sizes[name]]:
        raise DataError(f"`{array.name}` holds no values, as `{empty[0]}` has length 0.\nLeave the file out.")


def _join_labels_to_points(result: FileLayout) -> None:
    """Let what describes a whole cruise or station, such as its name or quality flag, go with each observation."""
    roles = result.roles
    point_layouts = [each for each in result.layouts.values() if isinstance(each, PointLayout)]
    if not point_layouts:
        return
    finest = max(point_layouts, key=lambda each: math.prod(roles.sizes[name] for name in each.dimensions))
    reachable = {*finest.dimensions, *(owner for name in finest.dimensions for owner in finest.links.owners(name))}
    for array in (*roles.variables(), *roles.labels()):
        if array.dimensions and set(array.dimensions) <= reachable:
            result.layouts[array.name] = finest


def _date_by_only_time(result: FileLayout) -> None:
    """Date the maps of a file by its one time, where that has a dimension of length 1 which no map uses."""
    layouts = result.layouts
    maps = {name: each for name, each in layouts.items() if isinstance(each, RecordLayout) and each.maps.grid}
    if not maps or any(each.time or each.time_dimensions for each in maps.values()):
        return
    single = [name for name, size in result.roles.sizes.items() if size == 1]
    for name, layout in maps.items():
        if time := find_time(result.roles, result.roles.arrays[name], single):
            layouts[name] = replace(layout, time=time, time_dimensions=time.dimensions)


def _slices_in_use(array: NamedArray, layout: RecordLayout, dimension: str, record: slice) -> set[int]:
    """Return the positions along `dimension` at which one record has any value."""
    region = {name: slice(0, 1) for name in array.dimensions if name not in (*layout.maps.dimensions, dimension)}
    observed = Packing(array).stored_map(array.read(region | dict.fromkeys(layout.time_dimensions, record))).observed
    slices = arranged(observed, array.dimensions, (dimension, *layout.maps.dimensions))
    return set(np.flatnonzero(slices.any(axis=(1, 2))).tolist())
