"""Every vendor's readings as one Card type."""
