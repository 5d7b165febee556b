"""The detached process that sees one run through."""
