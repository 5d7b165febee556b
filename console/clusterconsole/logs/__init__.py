"""From log lines to metrics and causes."""
