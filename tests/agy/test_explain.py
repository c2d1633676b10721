"""`streamkeel agy explain`."""

import pytest

from rig.agy_scripts import (
    INIT,
    OLD_ERROR,
    act_out,
    healthy_turn,
    history,
    result,
    row,
    step,
)
from streamkeel.agy.cli import main


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    failed = [
        *step(6, "user_input"),
        *step(7, "agent_response", "Hal"),
        *step(8, "error_message", OLD_ERROR),
    ]
    actions = [
        *history(),
        INIT,
        *healthy_turn(),
        *failed,
        result("Hal"),
        *healthy_turn(9, error=None),
    ]
    (tmp_path / "stream").write_bytes(act_out(tmp_path / "db", actions))

    def explain(*args):
        status = main(["explain", *args])
        return status, *capsys.readouterr()

    return explain


def test_each_turn_gets_a_verdict_rule_by_rule(explain):
    status, out, _ = explain("stream", "db")
    first, second, third = out.split("Turn ")[1:]
    assert status == 0
    assert (first.count(". holds"), first.count(". not checked")) == (5, 3)
    assert "Verdict: corrected" in first
    assert "5. FAILS" in second
    assert (
        "Verdict: left untouched: rule 5: step 8 is an error within this turn" in second
    )
    assert "Verdict: already SUCCESS" in third


def test_an_earlier_copy_checks_rule_4(explain, tmp_path):
    act_out(tmp_path / "copy", history())
    assert (
        "4. holds" in explain("stream", "db", "--before", "copy")[1].split("Turn 2")[0]
    )
    act_out(tmp_path / "copy", [row(1, "tool")])
    assert (
        "4. FAILS" in explain("stream", "db", "--before", "copy")[1].split("Turn 2")[0]
    )


def test_an_unknown_schema_fails_rule_7(explain, tmp_path):
    act_out(tmp_path / "db", [["sql", "PRAGMA user_version = 2"]])
    out = explain("stream", "db")[1]
    assert "7. FAILS" in out
    assert "corrected" not in out


def test_the_settings_apply(explain, tmp_path):
    (tmp_path / "only.toml").write_text('[agy]\nconversations = ["other"]')
    assert (
        "left untouched: the conversation is not listed"
        in explain("--config", "only.toml", "stream", "db")[1]
    )


def test_a_stream_saved_by_an_editor_reads_the_same(explain, tmp_path):
    clean = (tmp_path / "stream").read_bytes()
    (tmp_path / "edited").write_bytes(
        b"\xef\xbb\xbf" + clean.replace(b"\n", b" \r\n\r\n\t").rstrip()
    )
    assert explain("edited", "db") == explain("stream", "db")


def test_a_damaged_line_is_named(explain, tmp_path):
    stream = tmp_path / "stream"
    stream.write_bytes(stream.read_bytes().replace(b"\n", b"\noops\n", 1))
    assert "left untouched: a line is not JSON (line 2)" in explain("stream", "db")[1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("absent db", "absent: No such file"),
        ("stream absent", "absent: No such file"),
        ("stream stream", "not a database"),
        ("utf16 db", "not UTF-8"),
        ("text db", "no result event: a line is not JSON (line 1)"),
        ("stream db --config absent", "absent: No such file"),
    ],
)
def test_bad_input_is_named(explain, tmp_path, args, message):
    (tmp_path / "utf16").write_text("{}", encoding="utf-16")
    (tmp_path / "text").write_text("Ready\n")
    status, out, err = explain(*args.split())
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "absent").exists()
