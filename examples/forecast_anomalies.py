"""Forecast sea-surface temperature 1 to 3 months ahead, and score the forecast beside persistence and climatology.

With PyTorch installed, in datakiln's folder:

    snakemake --cores 2 --configfile examples/forecast_anomalies.yaml
    python examples/forecast_anomalies.py [results/sst_ahead]
"""

import sys

import numpy as np
import torch
import xarray as xr
from torch import nn
from torch.utils.data import DataLoader

from datakiln.grid import Normalizer, PatchDataset, Stitcher

EPOCHS = 8


class Forecaster(nn.Module):
    """Predicts the anomaly at each lead from the recent anomalies of a cell and of its neighbours."""

    def __init__(self, window: int, leads: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(window, 16, 5, padding="same"), nn.GELU(), nn.Conv2d(16, leads, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Turn (batch, rows, columns, window, channel), with `sst` last, into (batch, rows, columns, lead, 1)."""
        return self.layers(x[..., -1].movedim(-1, 1)).movedim(1, -1)[..., None]


def trained_on(train: PatchDataset) -> Forecaster:
    x, y = train[0]
    model = Forecaster(window=x.shape[2], leads=y.shape[2])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(EPOCHS):
        for inputs, labels in DataLoader(train, batch_size=32, shuffle=True):
            labelled = ~labels.isnan()
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs)[labelled], labels[labelled]).backward()
            optimizer.step()
    return model


def area_weighted_rmse(error: xr.DataArray) -> xr.DataArray:
    """Return the root of the mean squared error for each lead. A cell's area goes with the cosine of its latitude."""
    return (error**2).weighted(np.cos(np.deg2rad(error.latitude))).mean(["time", "latitude", "longitude"]) ** 0.5


def main(folder: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is so small that more threads only wait for one another.
    model, test = trained_on(PatchDataset(folder, "train")), PatchDataset(folder, "test")
    no_anomaly = Normalizer.load(folder).transform("sst", 0.0)
    stitchers = {name: Stitcher(test) for name in ("truth", "forecast", "persistence", "climatology")}
    for positions in np.array_split(np.arange(len(test)), 10):
        x, y = test.batch(positions)
        stitchers["truth"].add(positions, y)
        stitchers["forecast"].add(positions, model(torch.from_numpy(x)).detach())
        stitchers["persistence"].add(positions, np.broadcast_to(x[..., -1:, -1:], y.shape))  # the last anomaly stays
        stitchers["climatology"].add(positions, np.full(y.shape, no_anomaly))

    truth = stitchers.pop("truth").to_xarray()
    errors = {name: area_weighted_rmse(stitcher.to_xarray() - truth) for name, stitcher in stitchers.items()}
    print("Area-weighted RMSE, in K\nmonths ahead", *(f"{name:>12}" for name in errors))
    for lead in truth.lead.values:
        print(f"{lead:>12}", *(f"{float(error.sel(lead=lead)):>12.3f}" for error in errors.values()))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "results/sst_ahead")
