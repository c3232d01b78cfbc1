"""A process that holds one engine, and is stopped whenever it is not being timed."""

import gc
import importlib
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from benchmarks import memory

ROOT = Path(__file__).resolve().parent.parent
LONG_CALL = 0.1  # Seconds. Such a call gains nothing from what the last one left in the caches.


@dataclass(frozen=True)
class Job:
    """`benchmarks.engines.<module>.<function>(*args)`, which returns the call to time."""

    module: str
    function: str
    args: tuple[Any, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()  # for the worker's environment


class EngineError(Exception):
    """An engine cannot take part. The arguments are a table cell and the reason."""


def environment(threads: int | None) -> dict[str, str]:
    """Return a worker's environment. `None` leaves each library its default thread count."""
    env = dict(os.environ, ORT_DISABLE_TELEMETRY="1")
    # Some hosts set these, which holds NumPy to an older CPU's kernel and block sizes.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        env.pop(name, None)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        env.pop(name, None)
        if threads is not None:
            env[name] = str(threads)
    return env


class Worker:
    """The parent's handle on one worker process."""

    def __init__(self, threads: int | None, variables: tuple[tuple[str, str], ...] = ()) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                cwd=ROOT,
                env=environment(threads) | dict(variables),
                stdout=subprocess.DEVNULL,  # Some engines print, and standard output is the report.
                # The kernel hangs up an orphaned group that is stopped, so none outlives us.
                process_group=0,
            )

    def start(self, job: Job) -> Any:
        """Prepare the job, and return its first output."""
        return self._ask("start", job)

    def time(self, seconds: float) -> tuple[float, float]:
        """Return a turn's median time of a call, and the cores kept busy. Zero is one call."""
        return self._ask("time", seconds)

    def memory(self) -> memory.Usage:
        return self._ask("memory")

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._pipe.close()

    def _ask(self, request: str, *args: Any) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._pipe.send((request, args))
            failure, answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise EngineError("crashed", f"exit status {self._process.wait()}") from None
        # Thread pools spin long after a call, and would take cores from the next engine.
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if failure:
            raise EngineError(failure, answer)
        return answer


def run_once(job: Job) -> Any:
    """Return a job's output, keeping its library out of this process."""
    worker = Worker(threads=None)
    try:
        return worker.start(job)
    finally:
        worker.close()


def _cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Server:
    """The worker's side of each request that `Worker` makes."""

    call: Callable[[], Any]
    after_import: int
    last_time: float

    def start(self, job: Job) -> Any:
        vars(self).pop("call", None)  # An earlier job's threads and memory go first.
        gc.collect()
        module = importlib.import_module(f"benchmarks.engines.{job.module}")
        gc.freeze()  # Collecting is slow while it has to walk a large library.
        self.after_import = memory.resident()
        self.call = getattr(module, job.function)(*job.args)
        began = time.perf_counter()
        output = self.call()
        self.last_time = time.perf_counter() - began
        return getattr(module, "export", lambda same: same)(output)

    def time(self, seconds: float) -> tuple[float, float]:
        call, clock = self.call, time.perf_counter
        # The other engines' turns have emptied the caches.
        deadline = clock() + seconds / 4
        while self.last_time < LONG_CALL and clock() < deadline:
            call()
        times: list[float] = []
        began, cpu = clock(), _cpu_time()
        while not times or clock() < began + seconds:
            start = clock()
            call()
            times.append(clock() - start)
        cores = (_cpu_time() - cpu) / (clock() - began)
        self.last_time = statistics.median(times)
        return self.last_time, cores

    def memory(self) -> memory.Usage:
        return memory.usage(self.after_import)


def serve(pipe: Connection) -> None:
    server = Server()
    while True:
        request, args = pipe.recv()
        try:
            pipe.send((None, getattr(server, request)(*args)))
        except ModuleNotFoundError as error:
            pipe.send(("missing", str(error)))
        except Exception as error:
            traceback.print_exc()
            pipe.send(("failed", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
