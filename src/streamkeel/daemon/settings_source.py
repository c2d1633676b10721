"""Where a daemon's settings come from: at its start, a reload and an upgrade."""

import os
from contextlib import suppress
from pathlib import Path

from streamkeel.config import settings
from streamkeel.config.choice import with_model
from streamkeel.config.settings import SettingsError
from streamkeel.routing.config import Config


class SettingsSource:
    """Once the default file is in use, its loss is an error, not the defaults."""

    def __init__(self, path: Path | None, choice: str | None) -> None:
        self._path = settings.file_in_use(path)
        self._choice = choice  # of --model

    def read(self) -> Config:
        chosen = with_model(settings.load(self._path), self._choice, os.environ)
        return Config(chosen, os.environ)

    def read_again(self) -> Config:
        self.file_to_read_again()
        return self.read()

    def file_to_read_again(self) -> Path | None:
        path = self._path = settings.file_in_use(self._path)
        with suppress(OSError):  # reading it will say what is wrong
            if path and path.is_fifo():  # a second read would block, or find it empty
                raise SettingsError(f"{path} is a pipe, which cannot be read again")
        return path
