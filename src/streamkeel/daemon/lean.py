"""Imports that leave out what a daemon does not use. They save a tenth of its memory.

Only what is imported after `install` is affected.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from streamkeel.daemon import deferred, stripping
from streamkeel.platforms.allocator import DETOUR


def install() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


class _Finder:
    """Finds what Python would, and gives plain source files to our loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """The bytecode on disk is read and written as usual."""

    def get_code(self, fullname: str) -> CodeType | None:
        code = super().get_code(fullname)
        return code and stripping.without_docstrings(code)

    def exec_module(self, module: ModuleType) -> None:
        if deferred.can_wait(self.name):
            return deferred.stand_in(module)
        with DETOUR.paused():  # or a late import would be strewn through a surge's heap
            self._run(module)
        stripping.drop_annotations(module)

    def _run(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception:
            if not deferred.withdraw_placeholders(self.name):
                raise
            super().exec_module(module)  # a later release of it needs more than we knew
