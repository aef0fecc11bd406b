"""docs/causes.md names every cause that the source can give, and no other."""

import ast
import re

from stackops.base import paths

STATUSES = {"ok", "warn", "unknown", "fail"}


def words(node):
    """The strings that an expression can be: a constant, or either side of an if."""
    if isinstance(node, ast.IfExp):
        return words(node.body) | words(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


def causes_in_source():
    """A cause is the word after a status, in a call or a tuple."""
    for path in paths.PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.keyword) and node.arg == "cause":
                yield from words(node.value)
            items = node.args if isinstance(node, ast.Call) else getattr(node, "elts", ())
            for status, cause in zip(items, items[1:]):
                if words(status) & STATUSES:
                    yield from (w for w in words(cause) if re.fullmatch(r"[a-z]+(-[a-z]+)+", w))


def test_the_page_and_the_source_agree(facts):
    causes = {"supported", *causes_in_source(), *(row["cause"] for row in facts.rows("errors"))}
    page = (paths.ROOT / "docs" / "causes.md").read_text()
    in_tables = re.findall(r"(?m)^\| `([a-z-]+)` \|", page)
    in_text = re.findall(r"`([a-z-]+)`,\s(?:fail|warn|unknown)\b", page)
    assert causes == {*in_tables, *in_text}
