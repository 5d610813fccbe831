"""Seeded damage to JSON, for property tests."""

import json

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

WRONG = (-1, 0, 1, 16.0, 0.5, 1e300, 2**70, 10**400, float("nan"), float("inf"), True, "x", None, [], {})


def seeded(examples):
    unchecked = {"deadline": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=examples, derandomize=True, phases=[Phase.generate], **unchecked)


def leaves(tree, path=()):
    if not isinstance(tree, dict | list) or not tree:
        return [path]
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [leaf for key, branch in branches for leaf in leaves(branch, (*path, key))]


def with_leaf(whole: bytes, path, value) -> bytes:
    tree = branch = json.loads(whole)
    for key in path[:-1]:
        branch = branch[key]
    branch[path[-1]] = value
    return json.dumps(tree).encode()


def damaged(whole: bytes):
    """With one wrong field, cut short, or with one wrong byte."""
    places = st.integers(0, len(whole) - 1)
    return st.one_of(
        st.builds(with_leaf, st.just(whole), st.sampled_from(leaves(json.loads(whole))), st.sampled_from(WRONG)),
        places.map(lambda at: whole[:at]),
        st.builds(lambda at, byte: whole[:at] + byte + whole[at + 1 :], places, st.binary(min_size=1, max_size=1)),
    )
