"""The docs say what the product does."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from stackops import cli
from stackops.base import paths
from support import docs

SESSIONS = [
    pytest.param(session, id=f"{page.stem}-{number}")
    for page in docs.PAGES
    for number, session in enumerate(docs.sessions(page), 1)
]


def squeezed(text):
    return " ".join(text.split())


@pytest.mark.parametrize("session", SESSIONS)
def test_console_blocks_show_real_output(session, tmp_path):
    """A block runs in a scratch folder that links to the checkout. `...` stands for any text."""
    for name in ("environments", "site-config", "tests"):
        (tmp_path / name).symlink_to(paths.ROOT / name)
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command, shown in session:
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode in (0, 1, 3) or "error:" in "".join(shown), done.stdout
        assert "Traceback" not in done.stdout
        rest = squeezed(done.stdout)
        for piece in (squeezed(piece) for line in shown for piece in line.split("...")):
            assert piece in rest, f"$ {command}\n{done.stdout}"
            rest = rest[rest.index(piece) + len(piece) :]


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.stem)
def test_commands_that_cannot_run_here_at_least_parse(page):
    scripts = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.S | re.M))
    for name, rest in re.findall(
        r"(?:^|&& |spack )stackops ([a-z]+)(.*)", scripts.replace("\\\n", ""), re.M
    ):
        lexer = shlex.shlex(rest, posix=True, punctuation_chars="|&;<>")
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word[0] in "|&;<>":
                break
            words.append(word)
        if "--help" not in words:
            assert cli.command_parser(name).parse_args(words).handler


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w.-]+\.md)", docs.PAGES[0].read_text()))
    assert listed == {page.name for page in docs.PAGES[1:]}


def test_the_command_reference_is_current():
    assert docs.COMMANDS_PAGE.read_text() == docs.commands_page(), "python tests/support/docs.py"
