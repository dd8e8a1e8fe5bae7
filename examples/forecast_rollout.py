"""Train a small convolutional forecast of sea-surface temperature, roll it out, and forecast the month after the data.

With PyTorch installed, in datakiln's folder:

    snakemake --cores 2 --configfile examples/forecast_rollout.yaml
    python examples/forecast_rollout.py
"""

import json
from pathlib import Path

import torch
from torch import nn

from datakiln.grid import PatchDataset, Stitcher

FOLDER, TARGET, EPOCHS, MONTHS_AHEAD = Path("results/rollout"), "surface_temperature", 40, 3

train, test = (PatchDataset(FOLDER, split, channels_first=True) for split in ("train", "test"))
fit = json.loads((FOLDER / "normalizer.json").read_text())
tendency, kelvins = fit["tendencies"][TARGET], fit["columns"][TARGET]["scale"]
x, y, forcings = map(torch.from_numpy, test.batch(range(len(test))))
areas = torch.from_numpy(test.coordinates(0).area_weights)

torch.manual_seed(0)
torch.set_num_threads(1)  # The model is so small that more threads only wait for one another.
layers = nn.Sequential(nn.LazyConv2d(12, 3, padding="same"), nn.GELU(), nn.Conv2d(12, 1, 1))


def step(window: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Predict the next map. The layers see (batch, window, channel, rows, columns), and give a change of spread 1."""
    change = layers(torch.cat([window.flatten(1, 2), known.flatten(1, 2)], dim=1))
    return window[:, -1:, -1:] + (tendency["mean"] + tendency["std"] * change)[:, None]


def mean_square(errors: torch.Tensor) -> torch.Tensor:
    """Weigh each cell that has a label by its area."""
    return (errors.nan_to_num().square() * areas).sum() / (~errors.isnan() * areas).sum()


optimizer = torch.optim.Adam(layers.parameters(), 5e-3)
for _ in range(EPOCHS):
    for inputs, labels, known in torch.utils.data.DataLoader(train, batch_size=8, shuffle=True):
        optimizer.zero_grad()
        mean_square((step(inputs, known) - labels) / tendency["std"]).backward()
        optimizer.step()

torch.set_grad_enabled(False)
print("Area-weighted RMSE, in K\nmonths ahead     forecast  persistence")
window, starts = x[:-MONTHS_AHEAD], len(x) - MONTHS_AHEAD
for ahead in range(MONTHS_AHEAD):
    known, truth = forcings[ahead : ahead + starts], y[ahead : ahead + starts]
    predicted = step(window, known).where(~truth.isnan(), 0)
    errors = (kelvins * mean_square(guess - truth).sqrt() for guess in (predicted, x[:starts, -1:, -1:]))
    print(f"{ahead + 1:>12}", *(f"{error:>12.3f}" for error in errors))
    window = torch.cat([window[:, 1:], torch.cat([known, predicted], dim=2)], dim=1)

stitcher = Stitcher(test)
stitcher.add([len(test) - 1], step(x[-1:], forcings[-1:]))
stitcher.to_xarray().isel(time=[-1], lead=0).to_netcdf("forecast.nc")
