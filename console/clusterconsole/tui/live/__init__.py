"""What the screens show, kept current in the background."""
