"""Sources on a server on this machine that waits 50 ms before each answer."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import baseline, chosen, heading, medians, memory_row, ratio_row, run, run_snakemake, timed
from benchmarks.peers import result_in
from benchmarks.products import globe
from datakiln.core.addresses import address_in
from datakiln.pipeline.fetch.sources import Fetch, run_fetches

DELAY_SECONDS = 0.05
ONE_BY_ONE = (
    "import sys, urllib.request\nfor n in range(200): urllib.request.urlretrieve(f'{sys.argv[1]}/{n}.bin', 'copy')"
)


class SlowHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        time.sleep(DELAY_SECONDS)
        return super().send_head()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with Server(("127.0.0.1", 0), partial(SlowHandler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def zarr(folder: Path, shrink: int) -> None:
    maps = globe(pd.date_range("2000-12-01", periods=1700 // shrink, freq="6h"), 5, levels=True)
    maps = maps.transpose("time", "level", "longitude", "latitude")
    maps.to_zarr(folder / "era5.zarr", zarr_format=2, encoding={name: {"chunks": (2, 13, 72, 36)} for name in maps})
    with serving(folder) as url:
        source = {"path": f"{url}/era5.zarr", "variables": ["u", "t"], "select": {"level": 850}}
        settings = {
            "kind": "grid",
            "sources": {"era5": source},
            "target": "t",
            "lead": 1,
            "time_step": "6h",
            "scaler": "standard",
        }
        settings |= {"splits": {"train": 2001}, "window": 1, "patch": "whole", "coordinate_channels": "none"}
        peers = {
            threads: partial(baseline, "xarray_remote", folder, source["path"], threads)
            for threads in (os.cpu_count(), 32)
        }
        runs = medians({"ours": lambda: run_snakemake(folder, {"a": settings}), **peers})
    np.testing.assert_allclose(
        result_in(folder, physical=False).t[-1], np.load(folder / "peer.npy")[1, -1].T, atol=1e-2
    )
    for threads in peers:
        ratio_row(
            "Two variables, a level and a year of Zarr",
            runs["ours"],
            runs[threads],
            f"xarray with {threads} threads of dask",
            at_least=1,
        )
    memory_row("The same", runs["ours"])


def files(folder: Path, shrink: int) -> None:
    for number in range(200):
        (folder / f"{number}.bin").write_bytes(np.random.default_rng(number).bytes(1_000_000 // shrink))
    outputs = (folder / f"results{number}" for number in range(99))
    with serving(folder) as url:
        runs = medians(
            {
                "ours": lambda: timed(
                    lambda: run_fetches([Fetch.of(address_in(f"{url}/*.bin"), next(outputs), "archive", {})])
                ),
                "plain": lambda: run([sys.executable, "-c", ONE_BY_ONE, url], folder),
            }
        )
    ratio_row("Listing and downloading 200 files", runs["ours"], runs["plain"], "one after another", at_least=4)


if __name__ == "__main__":
    heading("Remote sources")
    chosen(__doc__, {"zarr": zarr, "files": files})
