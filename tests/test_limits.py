"""What cannot fit is refused before it uses the memory."""

import re
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_each_refusal_gives_the_limit_and_a_remedy():
    from tests.benchmarks.refusals import attempt

    for name, (_, message) in attempt(10**6).items():
        assert re.search(r"limits? .*\d.*[;.] \w+ \w+", message or ""), name
