"""The Win32 calls for which Python has no wrapper. Only Windows can import this."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPWSTR
from functools import cache
from pathlib import Path

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel.CreateFileW.restype = HANDLE
_kernel.CreateJobObjectW.restype = HANDLE
_kernel.OpenProcess.restype = HANDLE

_THIS_PROCESS = HANDLE(-1)
_INVALID_HANDLE = HANDLE(-1).value
_GENERIC_WRITE = 0x4000_0000
_APPEND_ONLY = 0x12_0114  # FILE_GENERIC_WRITE without FILE_WRITE_DATA
_READ_ATTRIBUTES = 0x80
_SHARE_ALL = 7  # others may read, write and rename it, as on POSIX
_CREATE_NEW, _OPEN_ALWAYS = 1, 4
_DACL = 4
_PROTECTED = 0x8000_0000  # it inherits nothing from its folder
_SDDL_REVISION = 1
_TOKEN_QUERY, _TOKEN_USER = 8, 1
_SET_QUOTA, _TERMINATE = 0x100, 1
_EXTENDED_LIMITS = 9
_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x800, 0x2000


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", DWORD), ("descriptor", c_void_p), ("is_inherited", BOOL))


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which we need only the flags."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def open_private(path: Path, *, append: bool) -> int:
    """A descriptor. Unless it is to `append`, the file must be new."""
    access, disposition = _GENERIC_WRITE, _CREATE_NEW
    if append:  # O_APPEND only seeks first, so two processes overwrite each other
        access, disposition = _APPEND_ONLY, _OPEN_ALWAYS
    size = ctypes.sizeof(_SecurityAttributes)
    attributes = _SecurityAttributes(size, _private_descriptor(), False)
    handle = _kernel.CreateFileW(
        str(path),
        access | _READ_ATTRIBUTES,
        _SHARE_ALL,
        byref(attributes),
        disposition,
        0,
        None,
    )
    _check(handle != _INVALID_HANDLE, path)
    return msvcrt.open_osfhandle(handle, 0)


def access_list(path: Path) -> str:
    """Who may do what with the file, in the security descriptor definition language."""
    size = DWORD()
    _security.GetFileSecurityW(str(path), _DACL, None, 0, byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    _check(_security.GetFileSecurityW(str(path), _DACL, descriptor, size, byref(size)))
    text = LPWSTR()
    convert = _security.ConvertSecurityDescriptorToStringSecurityDescriptorW
    _check(convert(descriptor, _SDDL_REVISION, _DACL, byref(text), None))
    return _taken(text)


def make_private(path: Path) -> None:
    parts = DWORD(_DACL | _PROTECTED)
    _check(_security.SetFileSecurityW(str(path), parts, _private_descriptor()), path)


def replace_keeping_access(draft: Path, path: Path) -> None:
    _check(_kernel.ReplaceFileW(str(path), str(draft), None, 0, None, None), path)


@contextmanager
def dies_with_us(pid: int) -> Iterator[None]:
    """If we are killed within the block, so is that child, with all that it starts.

    They are in a job whose one handle the system closes when we die. A sandbox may
    refuse us a job, and we then do without.

    We stay out of it ourselves. Or it would be part of the job that pip's launcher has
    put us in, whose end would kill a browser or an editor that the child has opened.
    """
    job = HANDLE(_kernel.CreateJobObjectW(None, None))
    _limit(job, _BREAKAWAY_OK | _KILL_ON_JOB_CLOSE)
    child = HANDLE(_kernel.OpenProcess(_SET_QUOTA | _TERMINATE, False, pid))
    _kernel.AssignProcessToJobObject(job, child)
    _kernel.CloseHandle(child)
    try:
        yield
    finally:
        _limit(job, _BREAKAWAY_OK)


def _limit(job: HANDLE, flags: int) -> None:
    limits = _JobLimits(flags=flags)
    size = ctypes.sizeof(limits)
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, byref(limits), size)


@cache
def _private_descriptor() -> c_void_p:
    """For this user, and for the system and its administrators, as a profile is."""
    text = f"D:P(A;;FA;;;{_own_sid()})(A;;FA;;;SY)(A;;FA;;;BA)"
    descriptor = c_void_p()
    convert = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    _check(convert(text, _SDDL_REVISION, byref(descriptor), None))
    return descriptor


def _own_sid() -> str:
    token, size, text = HANDLE(), DWORD(), LPWSTR()
    user = (c_void_p * 64)()  # a TOKEN_USER: the SID's address, and later the SID
    _check(_security.OpenProcessToken(_THIS_PROCESS, _TOKEN_QUERY, byref(token)))
    try:
        ask = _security.GetTokenInformation
        _check(ask(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(size)))
    finally:
        _kernel.CloseHandle(token)
    _check(_security.ConvertSidToStringSidW(c_void_p(user[0]), byref(text)))
    return _taken(text)


def _taken(text: LPWSTR) -> str:
    """Frees what the system allocated for it."""
    value = text.value or ""
    _kernel.LocalFree(text)
    return value


def _check(succeeded: object, path: Path | None = None) -> None:
    if not succeeded:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = path and str(path)
        raise error
