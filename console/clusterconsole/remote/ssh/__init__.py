"""Reaching whatever `ssh NAME` reaches: with asyncssh where it can, else through the system's ssh."""
