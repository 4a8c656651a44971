"""Results saved by each format version load whole.

To write the current version's file, run `python -m tests.test_saved` on the oldest supported
pandas and statsmodels. Never rewrite the file of a released version.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from semimodels.storage import FORMAT_VERSION
from tests.data import EVERY, frame, model

FOLDER = Path(__file__).parent / "saved"
DATA = frame(120)
NAMES = [name for name in EVERY if name != "custom ratio"]  # a lambda is tied to one Python


def numbers(res):
    out = [res.params, res.bse, res.conf_int_el("v"), res.predict(DATA.loc[res.fittedvalues.index])]
    out += [res.get_influence().curvature] + ([] if res.bw is None else [res.smooth_frame(0)])
    return np.concatenate([np.ravel(each) for each in out])


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_file_loads(version):
    saved = pickle.loads(gzip.decompress((FOLDER / f"format{version}.pickle.gz").read_bytes()))
    assert len(saved) >= 13
    for file, expected in saved:
        res = pickle.loads(file)
        assert_allclose(numbers(res)[::7], expected, rtol=1e-4, atol=1e-6)
        assert f"{res.params['v']:.4f}" in str(res.summary())


if __name__ == "__main__":
    fits = [model(name, DATA).fit() for name in NAMES]
    both = [(pickle.dumps(res), numbers(res)[::7].tolist()) for res in fits]
    (FOLDER / f"format{FORMAT_VERSION}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(both)))
