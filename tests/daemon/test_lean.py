"""What `serve` leaves out of its imports is never missed."""

import dis
import subprocess
import sys
import textwrap
from itertools import pairwise
from pathlib import Path
from types import CodeType

import httpx
import pytest
import trio

from rig.children import isolated
from rig.processes import PATIENCE
from streamkeel.daemon.stripping import without_docstrings

GATEWAY = """
import streamkeel.cli.serve, streamkeel.net.http2, streamkeel.observe.ledger.keeper
import streamkeel.observe.events, streamkeel.observe.metrics
"""
AWKWARD = '''
"""Of a module."""
from __future__ import annotations
def bare():
    return "The first constant of a function, but no docstring."
unnamed = lambda: "The first constant of a lambda, but no docstring."
listed = list("The first constant of a generator, but no docstring." for _ in "a")
class Bare:
    value = "The first constant of a class, but no docstring."
class Twice:
    "Both."
    value = "Both."
class Outer:
    """Of a class."""
    field: int
    async def method(self):
        """Of a method."""
        def short():
            "ok"
            return "ok"
'''


@pytest.fixture
def lean_python(tmp_path):
    def run(*programs):
        begin = (
            "import sys\nfrom streamkeel.daemon import deferred, lean\nlean.install()"
        )
        program = "\n".join([begin, *map(textwrap.dedent, programs)])
        result = subprocess.run(
            [sys.executable, "-c", program],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **isolated(tmp_path),
        )
        assert result.returncode == 0, result.stderr

    return run


def with_inner(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def texts_in(code):
    constants = (constant for each in with_inner(code) for constant in each.co_consts)
    return [constant for constant in constants if isinstance(constant, str)]


def texts_used_by(code):
    return [
        step.argval
        for each in with_inner(code)
        for step, following in pairwise(dis.get_instructions(each))
        if isinstance(step.argval, str) and following.argval != "__doc__"
    ]


def test_each_kind_of_docstring_goes_and_each_lookalike_stays():
    code = compile(AWKWARD, "awkward", "exec")
    dropped = set(texts_in(code)) - set(texts_in(without_docstrings(code)))
    assert dropped == {"Of a module.", "Of a class.", "Of a method."}


@pytest.mark.parametrize("package", [httpx, trio], ids=["httpx", "trio"])
def test_real_code_keeps_each_text_that_it_uses(package):
    saved = 0
    for file in Path(package.__file__).parent.glob("*.py"):
        code = compile(file.read_bytes(), file, "exec")
        stripped = without_docstrings(code)
        assert texts_used_by(stripped) == texts_used_by(code), file
        saved += len("".join(texts_in(code))) - len("".join(texts_in(stripped)))
    assert saved > 20_000


def test_a_gateway_loads_none_of_what_is_put_off(lean_python):
    """If this fails, a library has changed, and `deferred.MODULES` should follow."""
    lean_python(
        GATEWAY,
        """
        assert deferred._wanted <= {"ast"}, deferred._wanted  # Python 3.14 needs that
        assert not {"http.client", "rich", "click"} & set(sys.modules)
        assert not sys.modules["trio"].run_process.__doc__
        assert not sys.modules["streamkeel.cli.serve"].main.__annotations__
        """,
    )


def test_whoever_does_use_it_gets_the_real_thing(lean_python):
    lean_python(
        GATEWAY,
        """
        import bz2, httpx, importlib.metadata, msgspec, trio, urllib.request
        from http.cookiejar import CookieJar

        class Jar(CookieJar):
            pass

        assert len(Jar()) == 0
        assert urllib.request.Request("http://a/").host == "a"
        assert bz2.decompress(bz2.compress(b"a")) == b"a"
        assert httpx.URL("http://müller.test").raw_host == b"xn--mller-kva.test"
        assert msgspec.json.schema(int) == {"type": "integer"}
        assert importlib.metadata.version("trio") == trio.__version__
        assert trio.Path("a/b").name == "b"
        """,
    )


def test_the_libraries_of_a_login_work(lean_python, up):
    pytest.importorskip("google.auth")
    lean_python(
        GATEWAY,
        f"""
        import google.oauth2.service_account, requests
        from google.auth.transport.requests import Request

        session = requests.Session()
        session.cookies.set("a", "b")
        assert Request(session)("{up.url}/v1/messages", "POST", b"{{}}").status == 200
        """,
    )
    assert up.requests[0].headers["cookie"] == "a=b"


def test_a_library_that_needs_more_than_a_placeholder_still_loads(
    lean_python, tmp_path
):
    (tmp_path / "httpx.py").write_text(
        "from http.cookiejar import CookieJar\n"
        "class Jar(CookieJar): pass\n"
        "jar = Jar()\n"
    )
    lean_python("import httpx; assert len(httpx.jar) == 0")
