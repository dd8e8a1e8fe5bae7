"""Write the receipt that names a dataset's current version."""

import argparse
import json

from datakiln.pipeline.store.publish import running_step, select

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--entry", action="append", required=True, help="the name of a store entry of this version")
parser.add_argument("--links", type=json.loads, required=True, help="from each published name to <entry>/<file>")
parser.add_argument("--settings", type=json.loads, required=True, help="the resolved settings, for the manifest")
parser.add_argument("--warning", action="append", default=[], help="a warning about the config")

with running_step(parser) as (shelf, arguments):
    select(shelf, arguments.key, arguments.entry, arguments.links, arguments.settings, arguments.warning)
