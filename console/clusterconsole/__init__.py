"""Check, launch, watch and explain multi-node training on bare SSH nodes."""

__version__ = "0.1.0"
