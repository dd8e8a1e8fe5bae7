"""Write ships.csv: synthetic cruises that measure a made-up pCO2 in the real temperatures of ostia_monthly.nc."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

HERE = Path(__file__).parent
CRUISES, STATIONS = 50, 60

random = np.random.default_rng(0)
sst = xr.load_dataset(HERE / "downloads" / "ostia_monthly.nc").surface_temperature
cruises = []
for number in range(CRUISES):
    start = pd.Timestamp("2006-04-02") + pd.Timedelta(days=random.integers(1600))
    track = pd.DataFrame(
        {
            "cruise": f"C{number:02}",
            "time": start + pd.to_timedelta(8 * np.arange(STATIONS), "h"),
            "lat": np.linspace(*random.uniform(-3.9, 3.9, 2), STATIONS),
            "lon": random.uniform(150, 240) + np.arange(STATIONS) * 0.6,
        }
    )
    middles = track.time.dt.to_period("M").dt.to_timestamp() + pd.Timedelta(days=15)
    places = {"time": middles, "latitude": track.lat, "longitude": track.lon}
    water = sst.sel({name: xr.DataArray(values) for name, values in places.items()}, method="nearest").values
    # Cold water has welled up, and is rich in carbon. Each ship's instrument has a bias of its own.
    track["pco2"] = 400 + 12 * (302 - water) + random.normal(0, 8) + random.normal(0, 2, STATIONS)
    cruises.append(track)
pd.concat(cruises).dropna().to_csv(HERE / "ships.csv", index=False, float_format="%.2f")
