"""The gateway as a process: `serve`, `run` and `check`."""
