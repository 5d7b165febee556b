"""From what the nodes report and the logs say to one cause."""
