"""Training noise as MeshGraphNets and GNS add it, which teaches a model to correct its own errors in a rollout."""

import multiprocessing
from collections.abc import Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.mesh.format import CELLS, NODE_TYPE, PARTICLE_TYPE, POSITION_FIELDS, first_of
from datakiln.mesh.read.split_file import SplitFile, Trajectory

NORMAL_NODE = 0
KINEMATIC_PARTICLE = 3


class SharedEpoch:
    """The number of the epoch, in memory that a DataLoader's workers share, so that persistent ones see it change."""

    def __init__(self, epoch: int = 0, shared: Any = None) -> None:
        self.shared = multiprocessing.RawValue("q", epoch) if shared is None else shared

    def __reduce__(self) -> tuple[type[Self], tuple[int, Any]]:
        # Memory can be handed only to a process that is being started. Any other copy counts for itself.
        return type(self), (self.shared.value, self.shared if get_spawning_popen() else None)


class TrainingNoise:
    """Adds Gaussian noise to some fields of a sample, and corrects their targets."""

    def __init__(self, stds: Mapping[str, ArrayLike], file: SplitFile, *, gamma: float, history: int) -> None:
        """`stds` gives a field's standard deviation, or one for each component. They are checked against `file`."""
        if not isinstance(stds, Mapping):
            raise ValueError(f"`noise` maps fields to standard deviations, as in {{'velocity': 0.02}}, not {stds!r}.")
        if not 0 <= gamma <= 1:
            raise ValueError(f"`gamma` is a share from 0 to 1, and cannot be {gamma}.")
        example = file[0]
        self._stds = {name: _checked_std(name, std, example, gamma) for name, std in stds.items()}
        self._gamma = gamma
        types = [name for name in (NODE_TYPE, PARTICLE_TYPE) if name in example]
        for name in stds:
            first_frames = ({key: trajectory[key][0] for key in (*types, name)} for trajectory in file)
            if not any(_may_move(frame, frame[name]).any() for frame in first_frames):
                raise DataError(
                    f"The noise of `{name}` would reach no node, as a boundary sets every one.\n"
                    "Give a node type only to the boundaries that fix values, or remove `noise`."
                )
        position = first_of(POSITION_FIELDS, example)
        moving_particles = CELLS not in example and position and example.file.kinds[position] == "dynamic"
        self._walking_field = position if moving_particles else None
        if self._walking_field in stds and not history:
            raise ValueError(
                "Noise on particles is a random walk in their past velocities, so it needs `history`. "
                "GNS sees six positions, which is `history=5`."
            )

    def add_to(self, sample: dict[str, Any], random: np.random.Generator) -> None:
        """Change a sample's arrays in place."""
        for name, std in self._stds.items():
            values, weight = sample[name], std * _may_move(sample, sample[name])
            if name == self._walking_field:
                walk = weight * _random_walk(random, sample[f"prev_{name}"].shape)
                sample[f"prev_{name}"][1:] += walk[:-1]
                noise, share_in_target = walk[-1], 1.0
            else:
                noise, share_in_target = weight * random.standard_normal(values.shape, np.float32), 1 - self._gamma
            sample[name] += noise
            if share_in_target and f"next_{name}" in sample:
                sample[f"next_{name}"] += share_in_target * noise


def _checked_std(name: str, std: ArrayLike, example: Trajectory, gamma: float) -> NDArray[np.float32]:
    """Return a field's standard deviation as a number or a (components,) array, if that field can take noise."""
    if name not in example:
        raise DataError(f"`noise` names `{name}`, which the dataset lacks. {did_you_mean(name, example)}")
    field, checked = example[name], np.asarray(std, np.float32)
    if field.dtype.kind != "f":
        raise DataError(f"`noise` names `{name}`, which holds {field.dtype}. Only floats can take noise.")
    if checked.shape not in ((), field.shape[-1:]) or not (np.isfinite(checked) & (checked >= 0)).all():
        raise ValueError(f"The noise of `{name}` must be a number from 0 up, or one for each component, not {std!r}.")
    if example.file.kinds[name] == "ragged" and gamma != 1:
        raise DataError(f"`next_{name}` lies on another mesh than `{name}`, so it cannot share its noise. Set gamma=1.")
    return checked


def _may_move(sample: Mapping[str, Any], values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which rows of `values` take noise, in a shape that broadcasts. Boundary conditions set the others."""
    if NODE_TYPE in sample:
        free = np.asarray(sample[NODE_TYPE] == NORMAL_NODE)
    elif PARTICLE_TYPE in sample:
        free = np.asarray(sample[PARTICLE_TYPE] != KINEMATIC_PARTICLE)
    else:
        return np.array(True)
    on_the_nodes = values.shape[:1] == (free.size,)
    return free.reshape(-1, *[1] * (values.ndim - 1)) if on_the_nodes else np.array(True)


def _random_walk(random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return (steps, particles, dimensions) offsets, whose velocity walks at random and ends with a spread of 1."""
    kicks = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[0]))
    velocities = kicks.cumsum(axis=0)
    return velocities.cumsum(axis=0)
