"""One Adam step: forward, cross-entropy, backward and update."""

from benchmarks import contest, report
from benchmarks.networks import NETWORKS
from benchmarks.options import Options
from benchmarks.worker import Job

ENGINES = ("cycnn", "torch-nchw", "torch-channels-last", "torch-tuned-malloc")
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
    title = f"{name}, batch {network.shape[0]}"
    return contest.Case(title, threads, jobs, reference=jobs["torch-nchw"])


def run(names: list[str], options: Options) -> list[contest.Result]:
    report.section("Training", "One Adam step with cross-entropy, float32, from the same weights.")
    results = [contest.hold(_case(name, n), options) for name in names for n in options.threads]
    report.times(results)
    caption = "Peak resident memory in MB: in total / above that after importing the library."
    report.memory(results, caption, lambda usage: [usage.peak, usage.above_import])
    return results
