"""Monthly one-degree means of the good ship records, with pandas."""

import numpy as np
import pandas as pd

rows = pd.read_csv("ships.tsv", sep="\t", usecols=["yr", "mon", "latitude", "longitude", "fco2", "flag"]).query(
    "flag == 2"
)
cells = [
    12 * (rows.yr - 2000) + rows.mon - 1,
    np.floor(rows.latitude + 90).astype(int),
    rows.longitude.astype(int) % 360,
]
means = rows.fco2.groupby(cells).mean()
maps = np.full((240, 180, 360), np.nan, np.float32)
maps[tuple(means.index.get_level_values(level) for level in range(3))] = means
np.save("peer.npy", maps)
