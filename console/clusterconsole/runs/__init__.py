"""The life of a run: preflight, keeper, store, clean-up and verdicts."""
