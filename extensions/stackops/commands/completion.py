"""Print a script that lets the Tab key complete commands, options and environment names."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence

from stackops.commands.parser import Parser
from stackops.stack.select import named_environments

EXAMPLE = """\
  eval "$(stackops completion bash)"
  stackops completion bash > /etc/bash_completion.d/stackops"""

_ENVIRONMENT_OPTIONS = ("-e", "--env", "--like")

_BASH = """\
_stackops() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} typed= offers= each
    for each in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
        case "$typed $each" in {commands}) typed="$typed $each" ;; esac
    done
    case "$typed $before" in
{values}
        *) case "$typed:$word" in
{words}
        esac ;;
    esac
    COMPREPLY=($(compgen -W "$offers" -- "$word"))
}}
complete -o default -F _stackops stackops"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"), help="the shell that will run it")


def _branch(pattern: str, offers: list[str]) -> str:
    # compgen expands its words, so a name with a special character is left out.
    plain = [offer for offer in offers if shlex.quote(offer) == offer]
    return f"        {pattern}) offers={shlex.quote(' '.join(plain))} ;;"


def _script(parsers: Sequence[Parser]) -> str:
    commands = {
        each.prog.removeprefix("stackops"): each
        for parser in parsers
        for each in parser.with_subcommands()
    }
    values = [_branch("|".join(f"*' {o}'" for o in _ENVIRONMENT_OPTIONS), [*named_environments()])]
    words = [
        _branch(":-*", ["--help", "--version", "--extension-path"]),
        _branch(":*", [parser.prog.split()[-1] for parser in parsers]),
    ]
    for typed, parser in commands.items():
        actions = parser.arguments
        flags = [flag for action in actions for flag in action.option_strings]
        words.append(_branch(f"'{typed}:-'*", flags))
        if parser.subcommands:
            words.append(_branch(f"'{typed}:'*", [*parser.subcommands]))
        for action in (action for action in actions if action.choices):
            choices = [str(choice) for choice in action.choices or ()]
            values += [_branch(f"'{typed} {flag}'", choices) for flag in action.option_strings]
            words += [] if action.option_strings else [_branch(f"'{typed}:'*", choices)]
    patterns = "|".join(f"'{typed}'" for typed in commands)
    return _BASH.format(commands=patterns, values="\n".join(values), words="\n".join(words))


def run(args: argparse.Namespace) -> int:
    if args.shell == "zsh":
        print("autoload -Uz compinit bashcompinit; (( $+_comps )) || compinit; bashcompinit")
    print(_script([*args.parsers()]))
    return 0
