"""Settings and strategies for the property tests."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def made_of(*pieces, max_size=12):
    """Text from a format's own pieces, which gets further into a parser than random characters do."""
    return st.lists(st.sampled_from(pieces), max_size=max_size).map("".join)
