"""One Adam step: forward, cross-entropy, backward and update."""

from collections.abc import Iterator

from benchmarks import contest, report
from benchmarks.networks import NETWORKS
from benchmarks.options import Options
from benchmarks.results import Result
from benchmarks.worker import Job

# By default glibc hands PyTorch's large buffers back after each step, and faults them in again.
KEEP_MEMORY = (("MALLOC_TRIM_THRESHOLD_", "4000000000"), ("MALLOC_MMAP_MAX_", "0"))


def names(options: Options) -> list[str]:
    return list(NETWORKS)


def _case(name: str, threads: int) -> contest.Case:
    network = NETWORKS[name]
    jobs = {
        "cycnn": Job("cycnn", "training", (network, threads)),
        "torch-nchw": Job("torch", "training", (network, threads, False)),
        "torch-channels-last": Job("torch", "training", (network, threads, True)),
        "torch-tuned-malloc": Job("torch", "training", (network, threads, True), KEEP_MEMORY),
    }
    facts = {"label": f"{name}, batch {network.shape[0]}"}
    return contest.Case(name, threads, jobs, jobs["torch-nchw"], facts=facts)


def run(names: list[str], options: Options) -> Iterator[Result]:
    return contest.hold((_case(name, n) for name in names for n in options.threads), options)


def tables(results: list[Result]) -> dict[str, str]:
    peaks = {r.facts["label"]: report.peaks(r, "peak") for r in results}  # the last thread count's
    return {
        "training": report.by_threads(results, "network", ["peer", "ratio"]),
        "training_memory": report.table(
            ["network", "peak memory", "PyTorch"], [[name, *row] for name, row in peaks.items()]
        ),
    }
