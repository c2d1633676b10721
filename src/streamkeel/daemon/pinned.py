"""Keeping a process on the release that it started with, whatever pip does meanwhile.

Some of our modules are imported on first use. By then their files may be gone, or be
another release's, which would not fit the rest.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from streamkeel.platforms.allocator import DETOUR

_PACKAGE = Path(__file__).parents[1]
_NOT_FOR_A_GATEWAY = ("agy", "cli", "lab")


def pin_own_modules() -> None:
    """It keeps their text, which takes far less memory than to import them."""
    sys.meta_path.insert(0, _Finder())


class _Copy(SourceFileLoader):
    """A module as it was."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, str(path))
        self._source = path.read_bytes()

    def _is_on_disk(self) -> bool:
        try:
            return Path(self.path).read_bytes() == self._source
        except OSError:
            return False

    def get_code(self, fullname: str) -> CodeType | None:
        if self._is_on_disk():
            return super().get_code(fullname)  # from the usual bytecode
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with DETOUR.paused():  # or it would be strewn through a surge's heap
            super().exec_module(module)


class _Finder:
    """Knows those of our modules that were not yet imported."""

    def __init__(self) -> None:
        self._copies: dict[str, _Copy] = {}
        for path in _PACKAGE.rglob("*.py"):
            parts = path.relative_to(_PACKAGE.parent).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            if name not in sys.modules and parts[1] not in _NOT_FOR_A_GATEWAY:
                with suppress(OSError):
                    self._copies[name] = _Copy(name, path)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        copy = self._copies.get(name)
        if copy is None:
            return None
        return spec_from_file_location(name, copy.path, loader=copy)
