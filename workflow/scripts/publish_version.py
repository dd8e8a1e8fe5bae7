"""Link the files of a selected version to their stable names."""

import argparse

from datakiln.pipeline.store.publish import publish, running_step

with running_step(argparse.ArgumentParser(description=__doc__)) as (shelf, arguments):
    publish(shelf, arguments.key)
