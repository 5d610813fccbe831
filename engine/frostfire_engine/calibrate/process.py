"""Calibration in a process of its own: torch's memory goes back whole afterwards, and Stop is immediate."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

from filelock import FileLock, Timeout

from frostfire_engine import protocol
from frostfire_engine.channel import Job, serve_standard_streams
from frostfire_engine.errors import GpuError, UserError
from frostfire_engine.protocol import Mode, ModelFiles, Options

COMMAND = (sys.executable, "-P", "-X", "utf8", "-X", "faulthandler", "-m", __name__)
POLL_SECONDS = 0.1
TUNING = {
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin make torch many times slower beside a busy program
    # By default glibc carves activations out of its heap, which then fragments and grows with every layer.
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def calibrate_apart(files: ModelFiles, options: Options, job: Job) -> Mode:
    """Returns the mode that is now calibrated."""
    home = Path(files.prepared)
    home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(home / "calibrating.lock")
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(POLL_SECONDS)
        job.report("Starting to calibrate" if lock.is_locked else "Waiting for another calibration", 0, 0)
    try:
        outcome = _relay(protocol.Calibrate(job.request_id, files, options), job)
    finally:
        lock.release()
    job.check()
    if isinstance(outcome, protocol.Calibrated):
        return outcome.mode
    if isinstance(outcome, protocol.Failed):
        raise (GpuError if outcome.gpu_fault else UserError)(outcome.text)
    raise UserError("Calibration ended suddenly, perhaps for lack of memory: close other programs and try again.")


def _relay(request: protocol.Calibrate, job: Job) -> protocol.Message | None:
    child = subprocess.Popen(
        COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | TUNING | {"PYTHONPATH": os.pathsep.join(sys.path)},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )

    def end_when_cancelled() -> None:
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_SECONDS)
            if job.cancelled:
                child.kill()

    Thread(target=end_when_cancelled, daemon=True).start()
    assert child.stdin and child.stdout
    with suppress(OSError, ValueError), child:  # a pipe or a line broken by the child's death
        child.stdin.write(protocol.encode(request))
        child.stdin.flush()
        for event in map(protocol.decode, child.stdout):
            if isinstance(event, protocol.Outcome):
                return event
            job.send(event)
    return None


def _serve(job: Job) -> protocol.Outcome:
    from frostfire_engine.calibrate.calibration import calibrate

    assert isinstance(job.request, protocol.Calibrate)
    done = calibrate(job.request.model, job.request.options, job.report, job.notify)
    return protocol.Calibrated(job.request_id, done.mode, done.kl, done.bits_per_weight, 0, 0, 0.0)


if __name__ == "__main__":
    serve_standard_streams(_serve)
    os._exit(0)  # torch is slow to take down, and everything is on disk
