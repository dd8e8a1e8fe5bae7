usage:
  mandatory-flags:
    desc: >-
      The rules call the datakiln package. Install it beside Snakemake first, with `pip install .` in a clone.
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
