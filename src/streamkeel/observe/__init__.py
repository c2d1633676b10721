"""Seeing what happened: the log, the metrics, the status page and recordings."""
