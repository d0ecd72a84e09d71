"""Every op's test record beside PyTorch, at 100 and 1,000,000 elements, forward and backward, the worst first."""

import argparse
import functools
import re
from pathlib import Path

import torch

from numbagrad.tools.timing import Case, Report, compare, operands, with_backward
from tests.oracle import flatten
from tests.records import all_records

SIDES = {"small": 10, "large": 1000}
MAX_ELEMENTS = 30_000_000
RETRIES = 2
RECORDS_AT_ONCE = 10  # the libraries take turns this often, so that a drifting machine affects both alike


def elements(record, side):
    """In the largest of the inputs and results."""
    tensors = operands(torch, record.arrays("float32", side, side))
    return max(x.numel() for x in flatten([tensors, record.call(torch, *tensors)]) if torch.is_tensor(x))


def side_for(record, side):
    """A record with many channels gets a shorter side, at which it has about as many elements as the others."""
    fewer, more = elements(record, 10), elements(record, 100)
    expected = more * (more / fewer) if side > 100 else fewer
    return side if expected <= MAX_ELEMENTS else round(100 * side / more**0.5)


def prepare(record, side, backward, library):
    tensors = operands(library, record.arrays("float32", side, side), backward)
    forward = functools.partial(record.call, library, *tensors)
    return with_backward(library, forward, tensors) if backward else forward


def best_of_rounds(cases, seconds):
    """A busy host can slow either library's turn, so a case that loses is timed again, and each keeps its best."""
    results = {result.name: result for result in compare(cases, ["torch"], seconds).results}
    for _ in range(RETRIES):
        cases = [case for case in cases if case.name in results and (results[case.name].speedup("torch") or 1) < 1]
        for again in compare(cases, ["torch"], seconds).results if cases else ():
            timings = results[again.name].timings
            timings |= {
                library: min(timings[library], timing)
                for library, timing in again.timings.items()
                if library in timings
            }
    return results.values()


def time_records(records, side, seconds):
    results = []
    for start in range(0, len(records), RECORDS_AT_ONCE):
        cases = []
        for record in records[start : start + RECORDS_AT_ONCE]:
            timed = functools.partial(prepare, record, side_for(record, side))
            cases.append(Case(record.name, functools.partial(timed, False)))
            if record.order:
                cases.append(Case(record.name + " +backward", functools.partial(timed, True)))
        results += best_of_rounds(cases, seconds)
    return Report(sorted(results, key=lambda result: result.speedup("torch") or float("inf")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the records' names")
    parser.add_argument("--size", choices=SIDES, help="both by default")
    parser.add_argument("--worst", type=int, default=40, help="how many rows to show")
    parser.add_argument("--seconds", type=float, default=0.02, help="for each figure")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    records, results = [record for record in all_records() if re.search(args.pattern, record.name)], []
    for side in [SIDES[args.size]] if args.size else SIDES.values():
        report = time_records(records, side, args.seconds)
        print(f"\n{side * side:,} elements, {len(report.results)} cases\n{report.table(args.worst)}", flush=True)
        for result in report.results:
            result.name += f" {side}x{side}"
        results += report.results
    Report(results).json(args.json)


if __name__ == "__main__":
    main()
