"""One split of a source, built by the stages of `kind: grid` within one process, without Snakemake and the store."""

from dataclasses import replace
from pathlib import Path

from datakiln.core.reuse import never_reuse
from datakiln.core.stage import Dataset
from datakiln.grid.normalizer import Fit
from datakiln.grid.plan import plan
from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.fit import fitted
from datakiln.grid.stages.load import load_maps
from datakiln.grid.stages.options import CubeOptions, FitOptions
from datakiln.grid.stages.recipes import LoadOptions
from datakiln.grid.stages.write_cube import write_cube

THREADS = 2


class LoadedSplit:
    """The blocks of a dataset whose only split is `train`. Messages call that split `name`."""

    def __init__(self, settings: GridSettings, name: str, scratch: Path) -> None:
        self._name, self._blocks = name, dict[str, Path]()
        # The plan is cached in `scratch` and goes with it, so it needs no key of the code.
        for stage in plan(Dataset("compat", settings, scratch, code_key=lambda *_: "", publisher_of=lambda _: None)):
            if isinstance(stage.options, LoadOptions):
                self._blocks[stage.label] = folder = scratch / stage.label
                folder.mkdir()
                load_maps(stage.sources, stage.options, {}, folder, scratch, never_reuse)
            elif isinstance(stage.options, FitOptions):
                self._fit_options = replace(stage.options, split=name)
            elif isinstance(stage.options, CubeOptions):
                self._cube_options = stage.options
        self.draft = replace(self._fit_options.draft, target_upper=settings.target_upper)
        """The fit, but for its scalings."""

    def fit(self, draft: Fit) -> Fit:
        """Complete a draft by measuring the split."""
        return fitted(self._blocks, replace(self._fit_options, draft=draft), threads=THREADS)[0]

    def write_cube(self, fit: Fit, out: Path) -> None:
        """Write the split's cube into the folder `out`."""
        write_cube(self._blocks, fit, self._cube_options, self._name, out, threads=THREADS)
