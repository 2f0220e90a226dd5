"""A long run, which prints a tally for each overload and an example of each kind of mismatch.

python tests/lib/differential/campaign.py 'numpy.fft.*' ad.lib.numpy.sorting --draws 200
"""

import argparse
import collections
import fnmatch
import gc
import json
import sys
import textwrap
import traceback
from pathlib import Path

sys.path[:1] = [str(Path(__file__).parents[up]) for up in (3, 2)]

from lib.differential.comparing import signature_faults  # noqa: E402
from lib.differential.enrolment import entries  # noqa: E402
from lib.differential.running import MISMATCH, is_searching, tally  # noqa: E402

from ad.trace.registry import OVERLOADS  # noqa: E402


def is_chosen(entry, patterns):
    names = entry.name, str(entry), OVERLOADS[entry.name].__module__
    return any(p in names or fnmatch.filter(names, p) for p in patterns)


def summary(counts):
    listed = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()) if count)
    return f"{sum(counts.values())} draws: {listed}"


def run(entry, options):
    """Print what is found for one overload, and return the counts."""
    if lacking := entry.lacking():
        print(f"{entry} lacks a strategy for {', '.join(lacking)}")
        return collections.Counter({MISMATCH: 1})
    try:
        found = tally(entry, options.draws, options.seed, options.backend, options.shrink)
    except Exception:
        print(f"{entry} has a strategy that fails\n{traceback.format_exc(-3)}")
        return collections.Counter({MISMATCH: 1})
    if faults := signature_faults(entry):
        found.note("signature", "; ".join(faults))
        found.counts[MISMATCH] += 1
    is_weak = not is_searching(found.counts, 0.2) and not found.examples
    if found.examples or is_weak or not options.quiet:
        print(f"{entry}: {summary(found.counts)}{' (few were compared)' * is_weak}")
    for kind, example in found.examples.items():
        print(f"  {kind}:\n{textwrap.indent(example, '    ')}")
    return found.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of overloads or their modules")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", help="one of those of AD_BACKEND, for every draw")
    parser.add_argument("--shrink", action="store_true", help="shrink the examples, which is slow")
    parser.add_argument("--quiet", action="store_true", help="say nothing of what passes")
    parser.add_argument("--resume", type=Path, help="keep the counts here, and skip what passed")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("K", "OF"))
    options = parser.parse_args()
    kept = options.resume and options.resume.exists()
    done = dict(map(json.loads, options.resume.read_text().splitlines())) if kept else {}
    chosen = [entry for entry in entries() if is_chosen(entry, options.patterns)]
    chosen = chosen[options.shard[0] :: options.shard[1]]
    total = collections.Counter()
    gc.freeze()  # The libraries need not be searched for garbage again and again.
    for entry in chosen:
        counts = done.get(str(entry), {MISMATCH: 1})
        if counts.get(MISMATCH):
            counts = run(entry, options)
            sys.stdout.flush()
            if options.resume:
                with options.resume.open("a") as file:
                    print(json.dumps([str(entry), counts]), file=file)
        total.update(counts)
    print(f"{len({entry.name for entry in chosen})} overloads, {summary(total)}")
    return bool(total[MISMATCH])


if __name__ == "__main__":
    sys.exit(main())
