"""One file a check: facts in, findings out."""
