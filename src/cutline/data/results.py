"""Read the captions that a model wrote, and match them with a data set's records."""

from collections.abc import Collection
from itertools import islice


def count_with_examples(names: Collection[str], noun: str) -> str:
    """For messages: "5 images ('1', '2', '3', ...)"."""
    examples = [repr(name[:80]) for name in islice(names, 3)] + ["..."] * (len(names) > 3)
    return f"{len(names):,} {noun}{'s' * (len(names) != 1)}" + (f" ({', '.join(examples)})" if names else "")
