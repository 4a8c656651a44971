"""Print the calibration tables: python -m tests.studies [GROUP ...]."""

import argparse

from threadpoolctl import threadpool_limits

from tests import peers
from tests.studies import accuracy, local, mismeasured, regression  # noqa: F401  (they register cells)
from tests.studies.cells import CELLS, summarise
from tests.tables import report


def main():
    groups = list(dict.fromkeys(group for group, _ in CELLS)) + ["accuracy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"among {', '.join(groups)}")
    parser.add_argument("--match", default="", help="only cells whose name contains this")
    parser.add_argument("--reps", type=int, help="samples in each cell, in place of its own number")
    parser.add_argument("--jobs", type=int, default=-1, help="workers; they change no result")
    parser.add_argument("--rng", type=int, default=0)
    parser.add_argument("--write", action="store_true", help="also update the page in docs")
    args = parser.parse_args()
    for group in args.groups or groups:
        if group == "accuracy" and not peers.has_package("mgcv"):
            print("The accuracy table needs R with mgcv, which is absent.")
            continue
        rows = accuracy.table(args.reps, args.jobs, args.rng) if group == "accuracy" else {}
        for cell in (c for c in CELLS.values() if c.group == group and args.match in c.name):
            samples = cell.run(args.reps, args.jobs, args.rng)
            rows[cell.name] = {"samples": str(len(samples)), **summarise(samples)}
        report(group, rows, args.write and "calibration.md", not args.match)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
