# yaml-language-server: $schema=config.schema.json
# The example. README.md, beside this file, lists every setting. Paths are relative to the working folder.
datasets:
  flow:  # a synthetic flow past a cylinder
    kind: mesh
    source: resources/example/flow
  sst:  # real sea-surface temperatures, forecast from their own history
    kind: grid
    source: resources/example/sst.feather
    target: sst
    splits: {train: [2006, 2008], valid: [2009, 2009], test: [2010, 2010]}
    window: 7
    patch: 6
  shapes:  # synthetic pictures with COCO annotations
    kind: archive
    source: resources/example/shapes
