# The dataset of forecast_rollout.py. The data ends in September 2010, so the last label of `test` lies in the future.
datasets:
  rollout:
    kind: grid
    source: resources/example/downloads/ostia_monthly.nc
    target: surface_temperature
    derived: {sun: insolation, spring: sin(month * 0.5236)}
    forcings: [sun, spring]
    coordinate_channels: none
    scaler: standard
    lead: 1
    splits: {train: [2006-04, 2009-09], test: [2009-10, 2010-10]}
    window: 2
    patch: whole
