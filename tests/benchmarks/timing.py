"""Measuring, and showing what was measured."""

import time
import tracemalloc

import numpy as np

from tests import peers


def best(work, prepare=lambda: None, budget=1.0):
    """The least time of `work(prepare())`. The first call warms up, unless it is very long."""
    times = []
    while len(times) < 4 and sum(times) < 6 or len(times) < 9 and sum(times) < budget:
        given = prepare()
        start = time.perf_counter()
        work(given)
        times.append(time.perf_counter() - start)
    return min(times)


def peak(work, given):
    """The most memory that `work` holds at once, in MB."""
    tracemalloc.start()
    work(given)
    out = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return out


def in_r(data, code, setup="", threads=1):
    return peers.time_in_r(data, code, setup, threads)[0] if peers.RSCRIPT else np.nan


def seconds(value):
    return (
        "" if np.isnan(value) else f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.2f} s"
    )


def against(own, peer):
    """Our time, and how many times longer the peer takes."""
    ratio = peer / own
    return seconds(own) + (
        "" if np.isnan(peer) else f" ({ratio:.0f}x)" if ratio >= 20 else f" ({ratio:.1f}x)"
    )
