"""What is made of a Windows command line, where Wine cannot be the judge."""

import pytest

from streamkeel.platforms.batch_files import start_of

NPM_PROGRAM = (
    "@ECHO off\r\nGOTO start\r\n:find_dp0\r\nSET dp0=%~dp0\r\nEXIT /b\r\n:start\r\n"
    'SETLOCAL\r\nCALL :find_dp0\r\n"%dp0%\\claude.exe"   %*\r\n'
)


def start(folder, launcher, *arguments):
    (folder / "tool.cmd").write_text(launcher)
    return start_of(["tool", *arguments], {"Path": str(folder)})


def test_no_percent_sign_can_open_a_variables_name(tmp_path):
    line = start(tmp_path, "x %*", "%KEY%").line
    assert line.endswith(f'/c ""{tmp_path}/tool.cmd" "%%cd:~,%KEY%%cd:~,%""')
    assert " /e:on " in line  # without which cmd.exe knows no parts of variables


def test_more_than_cmd_takes_is_refused_and_not_cut_short(tmp_path):
    with pytest.raises(OSError, match="more than 8,000 characters"):
        start(tmp_path, "x %*", "%" * 1_000)


def test_npms_launcher_is_passed_over_only_while_nobody_has_added_to_it(tmp_path):
    (tmp_path / "claude.exe").touch()
    assert start(tmp_path, NPM_PROGRAM).program == tmp_path / "claude.exe"
    added_to = NPM_PROGRAM.replace("SETLOCAL", "SETLOCAL\r\nSET MINE=1")
    assert start(tmp_path, added_to).program.name == "cmd.exe"


def test_a_launcher_whose_program_is_gone_says_which(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"claude\.exe, which is missing"):
        start(tmp_path, NPM_PROGRAM)


@pytest.mark.parametrize(
    "launcher",
    [
        '@"other.exe" %*',  # cmd.exe searches for it
        '@"%OTHER%\\other.exe" %*',
        '@"%~dp0\\other.exe" %* & pause',
        '@"%~dp0\\tool.cmd" %*',  # itself
    ],
)
def test_what_only_cmd_can_follow_is_left_to_it(tmp_path, launcher):
    (tmp_path / "other.exe").touch()
    assert start(tmp_path, launcher).program.name == "cmd.exe"
