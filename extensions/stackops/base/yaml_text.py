"""PyYAML's safe loader, set to keep numbers as text and to refuse a repeated key."""

from __future__ import annotations

from typing import Any

import yaml

from stackops.base.errors import StackopsError

_KEPT_AS_TEXT = ("int", "float", "timestamp")
_MAX_VALUES = 1_000_000
_MAX_DEPTH = 100
# What copying from a page or a mail leaves behind, and the parser's own message doesn't name.
_UNSEEN = {"\t": "a tab", "\xa0": "a no-break space", "```": "a Markdown fence"}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in _KEPT_AS_TEXT:
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def _check_events(text: str) -> None:
    """Refuse deep nesting (it crashes libyaml), anchors that multiply, and garbled values."""
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            sizes[event.anchor] = _MAX_VALUES  # an alias inside it would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.ScalarEvent) and "\N{REPLACEMENT CHARACTER}" in event.value:
            problem = "a value is not UTF-8 text; save the file as UTF-8"
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > _MAX_VALUES or len(open_collections) > _MAX_DEPTH:
            raise yaml.YAMLError("too large or nested too deeply")


def _hint(text: str, line: int) -> str:
    for number, content in reversed(list(enumerate(text.split("\n")[: line + 1], 1))):
        for mark, name in _UNSEEN.items():
            if mark in content:
                return f"; line {number} has {name}"
    return ""


def parse(text: str, origin: str) -> Any:
    try:
        _check_events(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _hint(text, error.problem_mark.line) if error.problem_mark else ""
        raise StackopsError(f"{origin}{place}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise StackopsError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}") from None
