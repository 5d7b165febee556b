"""asyncssh, imported without its warnings about old ciphers."""

import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import asyncssh

__all__ = ["asyncssh"]
