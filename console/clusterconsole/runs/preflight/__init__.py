"""Checking the nodes for a step, and choosing its nodes, cards, interfaces and ports."""
