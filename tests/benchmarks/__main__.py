"""Print the speed tables: python -m tests.benchmarks [SUITE ...]."""

import argparse
import re
import warnings

import matplotlib
from threadpoolctl import threadpool_limits

from tests import peers
from tests.benchmarks.suites import SUITES
from tests.tables import report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"among {', '.join(SUITES)}")
    parser.add_argument("--sizes", type=float, nargs="+", default=[200, 1e3, 1e4, 1e5, 1e6])
    parser.add_argument("--match", default="", help="a regular expression for the rows wanted")
    parser.add_argument("--no-r", action="store_true", help="leave out the R peers")
    parser.add_argument("--write", action="store_true", help="also update the page in docs")
    args = parser.parse_args()
    if args.no_r or not peers.has_package("mgcv"):
        peers.RSCRIPT = None
        print("R with mgcv is absent or switched off, so there are no ratios to R's packages.\n")
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    for name in args.suites or SUITES:
        rows = dict(SUITES[name](list(map(int, args.sizes)), re.compile(args.match).search))
        report(name, rows, args.write and "performance.md", not args.match)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
