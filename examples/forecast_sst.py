"""Forecast next month's sea-surface temperature with a small network, and compare its map with persistence.

After `make demo`, and with PyTorch installed: python examples/forecast_sst.py [results/sst]
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from datakiln.grid import PatchDataset, Stitcher

EPOCHS = 6


class Forecaster(nn.Module):
    """Predicts the change since last month, from the recent past, the season and the place."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(window + 8, 48, 1), nn.GELU(), nn.Conv2d(48, 48, 1), nn.GELU(), nn.Conv2d(48, 1, 1)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The channels are year, month, latitude, longitude and sst, whose last step is zeroed.
        past = x[..., :-1, 4]
        _, month, latitude, longitude, _ = x[..., -1, :].unbind(-1)
        angles = torch.stack(
            [month * torch.pi / 6, month * torch.pi / 3, longitude.deg2rad(), 3 * longitude.deg2rad()], -1
        )
        features = torch.cat([past, angles.sin(), angles.cos(), latitude[..., None] / 5], -1)
        return past[..., -1:] + self.layers(features.movedim(-1, 1)).movedim(1, -1)


def main(folder: str) -> None:
    torch.manual_seed(0)
    train, test = PatchDataset(folder, "train"), PatchDataset(folder, "test")
    model = Forecaster(window=train[0][0].shape[2])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(EPOCHS):
        for x, y in DataLoader(train, batch_size=128, shuffle=True):
            labelled = ~y.isnan()
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x)[labelled], y[labelled]).backward()
            optimizer.step()

    truth, forecast, persistence = Stitcher(test), Stitcher(test), Stitcher(test)
    for positions in np.array_split(np.arange(len(test)), 20):
        x, y = test.batch(positions)
        truth.add(positions, y)
        forecast.add(positions, model(torch.from_numpy(x)).detach())
        persistence.add(positions, x[..., -2, 4])
    for name, stitcher in {"forecast": forecast, "persistence": persistence}.items():
        error = stitcher.to_xarray() - truth.to_xarray()
        print(f"{name}: RMSE {float((error**2).mean() ** 0.5):.3f} K")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "results/sst")
