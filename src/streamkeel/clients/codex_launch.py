"""Not built yet."""

from streamkeel.clients.launch import Doorway, Launch


def prepare(launch: Launch, doorway: Doorway) -> Launch:
    return launch
