"""From a step and its placement to what each node runs."""
