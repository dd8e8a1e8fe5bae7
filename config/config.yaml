# yaml-language-server: $schema=config.schema.json
# The example. README.md, beside this file, lists every setting. Paths are relative to the working folder.
datasets:
  pacific:  # two real NetCDF files, a gridded product and an index, brought onto one grid
    kind: grid
    grid: {resolution: 1, latitude: [-4, 4], longitude: [120, 290]}
    sources:
      darwin: {path: resources/example/downloads/SOI_Darwin.nc, variables: {soi: SOI_Darwin}}
      ostia: {path: resources/example/downloads/ostia_monthly.nc, variables: {sst: surface_temperature}}
    mask: sst
    target: sst
    lead: 1
    splits: {train: [2006, 2009], test: [2010, 2010]}
    window: 6
    patch: 8
  flow:  # a synthetic flow past a cylinder
    kind: mesh
    source: resources/example/flow
  sst:  # the same temperatures as a table, predicted from their own history
    kind: grid
    source: resources/example/sst.feather
    target: sst
    splits: {train: [2006, 2008], valid: [2009, 2009], test: [2010, 2010]}
    window: 7
    patch: 6
  shapes:  # synthetic pictures with COCO annotations
    kind: archive
    source: resources/example/shapes
