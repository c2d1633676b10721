"""All that differs between Linux, macOS and Windows.

No other package asks which system it is on, as `tests/test_layout.py` checks. Here we
ask `sys.platform` itself, so that mypy can check each branch for its own system.
"""

import sys

HAS_POSIX_SIGNALS = sys.platform != "win32"
HAS_SEATBELT = sys.platform == "darwin"  # a sandbox that shares the machine's network
