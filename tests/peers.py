"""Running R's mgcv and np on the same data."""

import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

RSCRIPT = shutil.which("Rscript")


def has_package(name):
    check = [RSCRIPT, "-e", f"library({name})"]
    return RSCRIPT is not None and subprocess.run(check, capture_output=True).returncode == 0


def _run(data, repeats, setup, pieces, threads=1):
    codes = {
        name: pd.factorize(column)[0] if column.dtype.kind not in "fib" else column
        for name, column in data.items()
    }
    with tempfile.NamedTemporaryFile() as file:
        pd.DataFrame(codes).to_numpy(float).T.tofile(file)
        file.flush()
        script = str(Path(__file__).with_suffix(".R"))
        command = [RSCRIPT, script, file.name, ",".join(data), str(repeats), setup or "NULL"]
        command += pieces
        environment = os.environ | dict.fromkeys(
            ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads)
        )
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    return np.loadtxt(io.StringIO(done.stdout))


def time_in_r(data, code, setup="", threads=1):
    """The best time in seconds, and the process's peak memory in MB. The frame is `d`."""
    seconds, kilobytes = _run(data, 2 if len(data) > 200_000 else 4, setup, [code], threads)
    return seconds, kilobytes * 1024 / 1e6


def times_in_r(data, pieces, setup):
    """The best time of each piece of code, in one process."""
    return _run(data, 2 if len(data) > 200_000 else 4, setup, pieces).reshape(-1, 2)[:, 0]


def on_each(samples, code):
    """One row of numbers from `code` for each frame, which it sees as `d`."""
    return _run(pd.concat([d.assign(sample=j) for j, d in enumerate(samples)]), 0, "", [code])
