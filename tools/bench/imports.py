"""What each layer adds to a process's resident memory, before any request.

Run it as a file, with -P: its package would import much of what it measures.
"""

import sys

LAYERS = {
    "The interpreter": (),
    "OpenSSL": ("ssl",),
    "trio": ("trio",),
    "h11, httpx": ("h11", "httpx"),
    "Other libraries": (
        *("msgspec", "httptools", "sqlite3", "argparse", "tomllib", "platformdirs"),
    ),
    "Our code": ("streamkeel.cli.serve", "streamkeel.observe.ledger.keeper"),
}


def _resident_mb() -> float:
    with open("/proc/self/status") as status:
        [line] = [line for line in status if line.startswith("VmRSS")]
    return int(line.split()[1]) / 1024


if __name__ == "__main__":
    sys.modules["httpx._main"] = None  # the command line leaves it out too
    before = 0.0
    for layer, modules in LAYERS.items():
        for module in modules:
            __import__(module)
        after = _resident_mb()
        print(f"{layer}\t{after - before:.1f}")
        before = after
