# The dataset of forecast_anomalies.py. Build it with: snakemake --cores 2 --configfile examples/forecast_anomalies.yaml
datasets:
  sst_ahead:
    kind: grid
    source: resources/example/sst.feather
    target: sst
    transform: {sst: anomaly}
    lead: [1, 2, 3]
    splits: {train: [2006-04, 2009-03], test: [2009-04, 2010-09]}
    window: 3
    patch: [18, 24]
    wrap: true
