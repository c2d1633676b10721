"""What import-linter cannot see of the design."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import streamkeel

SOURCE = Path(streamkeel.__file__).parent
VENDORS = re.compile(r"anthropic|claude|gemini|google|vertex|openai|opencode", re.I)
ASKS_FOR_THE_SYSTEM = re.compile(
    r"sys\.platform|os\.name\b|os\.uname|(has|get)attr\((os|select|signal|socket)\b"
    r"|^\s*(import|from) (ctypes|fcntl|msvcrt|platform|platformdirs|pwd|resource)\b"
    r'|"/(proc|etc|dev)/',
    re.MULTILINE,
)
POSIX_ONLY = "agy"  # it says so on Windows


def test_the_core_names_no_vendor_and_no_client():
    files = list(SOURCE.glob("core/*.py"))
    assert (
        files
        and [file.name for file in files if VENDORS.search(file.read_text())] == []
    )


def test_only_one_package_knows_which_system_this_is():
    """mypy, run for each system, finds the calls that one of them lacks."""
    askers = {
        file.relative_to(SOURCE).parts[0]
        for file in SOURCE.rglob("*.py")
        if ASKS_FOR_THE_SYSTEM.search(file.read_text())
    }
    assert askers - {POSIX_ONLY} == {"platforms"}


def test_no_text_file_is_left_to_the_systems_encoding():
    """On Windows that is a legacy code page."""
    calls = re.compile(r"\.(read|write)_text\((?![^\n]*encoding=)")
    files = [file for file in SOURCE.rglob("*.py") if "platforms" not in file.parts]
    assert [file.name for file in files if calls.search(file.read_text())] == []


def test_each_class_name_has_one_meaning():
    homes = defaultdict(list)
    for file in SOURCE.rglob("*.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(str(file.relative_to(SOURCE)))
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
