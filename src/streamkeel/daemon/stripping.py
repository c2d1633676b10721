"""Taking out of a module what is only there for its readers.

`python -OO` drops docstrings too, but also assertions, and pip compiles no bytecode
for it.
"""

from collections.abc import Iterator
from opcode import hasconst, opmap
from types import CodeType, FunctionType, ModuleType

_IS_FUNCTION = 0x2  # inspect.CO_NEWLOCALS
_LOAD_CONST, _STORE_NAME = opmap["LOAD_CONST"], opmap["STORE_NAME"]
_PREAMBLE = 32  # bytes of instructions, within which a docstring is stored


def without_docstrings(code: CodeType) -> CodeType:
    """Each becomes empty and not None, so code that edits one goes on working."""
    constants = [
        without_docstrings(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    if (place := _place_of_docstring(code)) is not None:
        constants[place] = ""
    return code.replace(co_consts=tuple(constants))


def drop_annotations(module: ModuleType) -> None:
    """Those of its functions and methods. A class's own are needed for its fields."""
    for value in list(vars(module).values()):
        members = vars(value).values() if issubclass(type(value), type) else [value]
        for member in members:
            if type(member) is FunctionType and member.__globals__ is vars(module):
                del member.__annotations__


def _place_of_docstring(code: CodeType) -> int | None:
    """Among its constants. Equal ones are kept once, so it may be a value too."""
    place: int | None
    if code.co_flags & _IS_FUNCTION:
        place, own_uses = 0, 0
    else:
        place, own_uses = _constant_stored_as_doc(code), 1
    if place is None or not code.co_consts:
        return None
    if not isinstance(code.co_consts[place], str):
        return None
    loads = {(operation, place) for operation in hasconst}
    uses = sum(map(loads.__contains__, _instructions(code.co_code)))
    return place if uses == own_uses else None


def _constant_stored_as_doc(code: CodeType) -> int | None:
    """A module or a class begins by assigning it to `__doc__`."""
    if "__doc__" not in code.co_names:
        return None
    store = _STORE_NAME, code.co_names.index("__doc__")
    instructions = list(_instructions(code.co_code[:_PREAMBLE]))
    if store not in instructions:
        return None
    operation, argument = instructions[instructions.index(store) - 1]
    return argument if operation == _LOAD_CONST else None


def _instructions(bytecode: bytes) -> Iterator[tuple[int, int]]:
    """Each operation with the low byte of its argument."""
    return zip(bytecode[::2], bytecode[1::2], strict=True)
