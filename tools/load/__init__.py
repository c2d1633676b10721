"""Load and faults against a real `streamkeel serve`. Linux only; see docs/load.md.

A request carries a `Case`, from which the `provider` process makes its reply and its
faults, and by which the client judges what comes back. `stage` starts the processes,
and `leaks` reads what they hold.
`streams`, `mixed` and `descriptors` are the checks: each prints its figures and returns
the problems that it found.
"""
