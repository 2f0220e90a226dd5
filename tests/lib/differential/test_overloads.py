"""A few seeded draws for every overload. `campaign.py` makes many."""

import collections

import pytest
from lib.differential.comparing import signature_faults
from lib.differential.enrolment import entries, unenrolled
from lib.differential.running import is_searching, tally

from ad.trace.registry import OVERLOADS

DRAWS = 5
GROUPS = collections.defaultdict(list)
for _entry in entries():
    GROUPS[OVERLOADS[_entry.name].__module__].append(_entry)


def test_every_overload_is_enrolled():
    assert unenrolled() == []


def test_every_parameter_has_a_strategy():
    assert {str(entry): entry.lacking() for entry in entries() if entry.lacking()} == {}


def test_signatures_are_the_real_ones():
    assert {str(entry): faults for entry in entries() if (faults := signature_faults(entry))} == {}


@pytest.mark.parametrize("module", GROUPS)
def test_agrees_with_the_real_function(module):
    counts, examples = collections.Counter(), []
    for entry in GROUPS[module]:
        found = tally(entry, DRAWS)
        counts.update(found.counts)
        examples += [f"{entry}, {kind}:\n{text}" for kind, text in found.examples.items()]
    assert not examples, "\n\n".join(examples)
    assert is_searching(counts), counts
