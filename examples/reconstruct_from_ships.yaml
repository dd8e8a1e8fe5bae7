# The dataset of reconstruct_from_ships.py.
datasets:
  pco2:
    kind: grid
    grid: {resolution: 1, latitude: [-4, 4], longitude: [150, 280]}
    sources:
      ostia: {path: resources/example/downloads/ostia_monthly.nc, variables: {sst: surface_temperature}}
      darwin: {path: resources/example/downloads/SOI_Darwin.nc, variables: {soi: SOI_Darwin}}
      ships: {path: resources/example/ships.csv, points: true, variables: [pco2], keep: [cruise]}
    mask: sst
    target: pco2
    splits: {train: [2006-04, 2010-09]}
    window: 1
    patch: 8
