"""The local history of runs: one folder a run, with one writer, its keeper."""
