"""`streamkeel serve`."""

import argparse
import logging
import os
import socket
from pathlib import Path

import trio

from streamkeel import settings
from streamkeel.config import Config
from streamkeel.net.upstreams import Upstreams
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import accept_forever, bind, url_of

logger = logging.getLogger("streamkeel")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="streamkeel serve")
    parser.add_argument("--config", type=Path, metavar="FILE")
    parser.add_argument("--listen", metavar="HOST:PORT")
    arguments = parser.parse_args(argv)
    config = Config(settings.load(arguments.config), os.environ)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with bind(arguments.listen or config.settings.listen) as listener:
        trio.run(_serve, config, listener)
    return 0


async def _serve(config: Config, listener: socket.socket) -> None:
    gateway = Gateway(config, Upstreams(os.environ))
    logger.info("listening on %s", url_of(listener))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(gateway.upstreams.tend)
        await accept_forever(listener, gateway.handle, nursery)
