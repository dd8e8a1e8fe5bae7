"""The usual way from a complete table to a cube: load, select, scale, sort, reshape. Usage: SOURCE OUT FIRST LAST"""

import pickle
import sys

import numpy as np
import pandas as pd
from sklearn.preprocessing import RobustScaler

source, out, first, last = sys.argv[1:]
table = pd.read_feather(source)
table = table[table["year"] >= 1990]
measured = list(table.columns[4:])
table = table.astype(dict.fromkeys(["latitude", "longitude", *measured], "float32"))
table = table[table["year"].between(int(first), int(last))].copy()
table[measured[:-1]] = table[measured[:-1]].fillna(0)

scalers = {name: RobustScaler().fit(table[[name]].to_numpy()) for name in measured}
for name, scaler in scalers.items():
    table[name] = scaler.transform(table[[name]].to_numpy())[:, 0]

table = table.sort_values(["latitude", "longitude", "year", "month"])
table[measured[-1]] = table[measured[-1]].clip(upper=700)
sides = table["latitude"].nunique(), table["longitude"].nunique()
np.save(out, table.to_numpy().astype("float32").reshape(*sides, -1, table.shape[1]))
with open(f"{out}.pkl", "wb") as file:
    pickle.dump(scalers, file)
