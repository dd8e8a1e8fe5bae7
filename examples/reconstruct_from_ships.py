"""Reconstruct maps of pCO2 from synthetic ship tracks with gradient boosting, and score that by folds of cruises.

In datakiln's folder:

    snakemake --cores 2 --configfile examples/reconstruct_from_ships.yaml
    python examples/reconstruct_from_ships.py
"""

from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

from datakiln.grid import read_rows

INPUTS = ["sst", "soi", "month", "latitude", "longitude"]

labelled = read_rows("results/pco2", "train").read_pandas()
everywhere = read_rows("results/pco2", "train", labelled=False).read_pandas().set_index("time")

model = HistGradientBoostingRegressor(max_iter=60, random_state=0)
# Random folds put one cruise's neighbouring cells on both sides, and so promise too much.
for name, folds in {"folds of cruises": GroupKFold(5), "random folds": KFold(5, shuffle=True, random_state=0)}.items():
    parts = list(folds.split(labelled, groups=labelled.cruise if isinstance(folds, GroupKFold) else None))
    scores = cross_val_score(model, labelled[INPUTS], labelled.pco2, cv=parts, scoring="neg_root_mean_squared_error")
    print(f"RMSE with {name}: {-scores.mean():.1f} uatm")

everywhere["pco2"] = model.fit(labelled[INPUTS], labelled.pco2).predict(everywhere[INPUTS])
everywhere.set_index(["latitude", "longitude"], append=True).pco2.to_xarray().to_netcdf("pco2.nc")
