"""Runs side by side, each in a process of its own that need not import torch again.

Each job has a server, which imports once and then forks for every run. It computes nothing and never touches CUDA,
since a fork would inherit either in a broken state. A run ends when its server's input closes, so it never outlives
the command that started it, however that dies.
"""

import gc
import importlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import torch

from ...errors import require_range

INTERRUPTED = 130
KILLED = -9
SECONDS_TO_STOP = 5
_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
_IMPORTED_LATE = ("torch._dynamo", "sklearn.cluster", "matplotlib.pyplot", "matplotlib.backends.backend_agg")


def was_stopped(code: int) -> bool:
    """Whether a run's exit code says that someone stopped it."""
    return code == INTERRUPTED or -code in _STOPPING


def command(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "ce4l_avalanche", *arguments]


def _interrupt(*_: Any) -> NoReturn:
    """Once only, so that a second signal cannot break into the tidying up."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def _stoppable() -> Iterator[None]:
    """Every request to end acts as Ctrl-C does. A signal that is being ignored, as under nohup, stays so."""
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in _STOPPING if in_main}
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop_with(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(SECONDS_TO_STOP)
    os._exit(INTERRUPTED)


def _be_the_run(main: Any, arguments: list[str], log: str) -> NoReturn:
    code = 1
    try:
        signal.signal(signal.SIGINT, _interrupt)
        signal.signal(signal.SIGTERM, _interrupt)
        threading.Thread(target=_stop_with, args=(os.dup(0),), daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), stream)
        code = main(arguments)
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)


def serve(main: Any) -> None:
    """Read [arguments, log] from each line of the input, and answer with the exit code of `main(arguments)`."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    gc.freeze()  # A run's collector then neither searches nor copies what was imported.
    for line in sys.stdin:
        arguments, log = json.loads(line)
        if sys.platform != "linux":  # Elsewhere, forking is missing or unsafe.
            with open(log, "ab") as file:
                code = subprocess.run(command(arguments), stdin=subprocess.DEVNULL, stdout=file, stderr=file).returncode
        elif child := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        else:
            _be_the_run(main, arguments, log)
        with suppress(BrokenPipeError):
            os.write(1, f"exit {code}\n".encode())


def _start_server(environment: dict[str, str]) -> subprocess.Popen[str]:
    start = [sys.executable, "-c", "from ce4l_avalanche.cli import serve; serve()"]
    return subprocess.Popen(start, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _close(server: Any) -> None:
    with suppress(BrokenPipeError):
        server.stdin.close()


class Launcher:
    """Made by `launching`. `jobs` threads may call it at once. It has a server for each of the `environments`."""

    def __init__(self, environments: Sequence[dict[str, str]]) -> None:
        self.jobs = len(environments)
        self._environments = environments
        self._servers = [_start_server(environment) for environment in environments]
        self._stopped = False
        self._free: queue.Queue[int] = queue.Queue()
        for job in range(self.jobs):
            self._free.put(job)

    def __call__(self, arguments: Sequence[str], log: Path) -> int:
        """The exit code of `ce4l` with these `arguments`, whose output is added to `log`."""
        job = self._free.get()
        server, code = self._servers[job], None
        assert server.stdin and server.stdout
        with suppress(BrokenPipeError, ValueError):  # Its input has been closed.
            print(json.dumps([list(arguments), str(log)]), file=server.stdin, flush=True)
            code = next((int(line.split()[1]) for line in server.stdout if line.startswith("exit ")), None)
        if code is None and not self._stopped:  # The server has died, and takes its run with it.
            _close(server)
            self._servers[job] = _start_server(self._environments[job])
        self._free.put(job)
        return INTERRUPTED if self._stopped and code != 0 else KILLED if code is None else code

    def stop(self) -> None:
        """End any runs, and wait for them."""
        self._stopped = True
        for server in self._servers:
            _close(server)
        for server in self._servers:
            server.wait()


@contextmanager
def launching(jobs: int | None, runs: int, use_gpus: bool, without_gpus: int = 1) -> Iterator[Launcher]:
    """One job for each GPU, or so many `without_gpus`, unless `jobs` says otherwise. More jobs than GPUs share them."""
    require_range(1, jobs=jobs)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = [visible[i] if visible[0] else str(i) for i in range(torch.cuda.device_count() if use_gpus else 0)]
    jobs = jobs or len(gpus) or without_gpus
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // jobs))}
    devices = [{"CUDA_VISIBLE_DEVICES": gpus[job % len(gpus)]} if gpus else {} for job in range(min(jobs, runs))]
    with _stoppable():
        launcher = Launcher([threads | dict(os.environ) | device for device in devices])
        try:
            yield launcher
        finally:
            launcher.stop()
