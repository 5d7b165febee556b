"""The parts of screens. Each draws only the lines that are visible, and repaints only those that changed."""
