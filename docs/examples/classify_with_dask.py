"""Classify a folder on a Dask cluster, and print CSV."""

import argparse
import csv
import sys
from collections import deque
from contextlib import nullcontext

from dask.distributed import Client, LocalCluster

import cycnn
from cycnn.errors import PictureError
from cycnn.vision import find_pictures


def classify_part(found, source):
    """Runs on a worker. A folder that could not be listed is already an error."""
    outcomes = cycnn.Classifier.load(source).stream(f for f in found if isinstance(f, str))
    return [next(outcomes) if isinstance(f, str) else f for f in found]


def classify(client, folder, source="face", part_size=1000):
    """Yield what `Classifier.load(source).stream(folder)` does, in the same order."""
    found = list(find_pictures(folder))
    parts = [found[start : start + part_size] for start in range(0, len(found), part_size)]
    futures = deque(client.map(classify_part, parts, source=source, pure=False))
    while futures:
        yield from futures.popleft().result()  # dropping a future frees the worker's copy


def local_cluster():
    """A worker for each core, reachable from this machine only, with no dashboard."""
    return LocalCluster(
        host="127.0.0.1",
        threads_per_worker=1,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def main(cluster, folder, source):
    rows, status = csv.writer(sys.stdout, lineterminator="\n"), 0
    rows.writerow(["file", "label", "probability"])
    with Client(cluster) as client:
        for outcome in classify(client, folder, source):
            if isinstance(outcome, PictureError):
                print(outcome, file=sys.stderr)
                status = 1
            else:
                rows.writerow([outcome.file, outcome.label, outcome.probability])
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--model", default="face")
    parser.add_argument("--scheduler", help="its address (default: start a local cluster)")
    args = parser.parse_args()
    with nullcontext(args.scheduler) if args.scheduler else local_cluster() as cluster:
        sys.exit(main(cluster, args.folder, args.model))
