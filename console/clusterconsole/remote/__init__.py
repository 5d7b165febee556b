"""SSH, the channel to each node's agent, and fan-out."""
