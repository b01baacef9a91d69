#!/usr/bin/env python3
"""Fills in a man page or a completion script from `iser-attach help --json`.

usage: expand.py HELP_JSON TEMPLATE
A line of the template that is one of the names in SECTIONS is replaced.
"""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Table = dict[str, Any]

SCOPE_TITLES = {
    "common": "General",
    "export": "Where the disk appears",
    "disk": "How the disk is used",
    "login": "Reaching the target and logging in",
}


def escape(text: str) -> str:
    """Makes text literal for scdoc, which also reads a line's first character as markup."""
    return re.sub(r"([\\*_]|^[-.#;|\[\]`])", r"\\\1", text)


def definition(term: str, text: str) -> Iterator[str]:
    yield from (term, "\t" + escape(text), "")


def flag_definition(flag: Table) -> Iterator[str]:
    term = f"*--{'[no-]' if flag['negatable'] else ''}{flag['name']}*"
    if flag["value"]:
        value = f"_{escape(flag['value'])}_"
        term += f"[={value}]" if flag["value_is_optional"] else f" {value}"
    return definition(term, flag["help"])


def command_section(command: Table) -> Iterator[str]:
    yield from (f"## {command['name']} {command['operands'] or ''}".rstrip(), "")
    for paragraph in [command["summary"] + "."] + (command["description"] or "").splitlines():
        yield from (escape(paragraph), "")
    if command["examples"]:
        yield from ("```", command["examples"].replace("\\", "\\\\"), "```", "")
    scopes = {flag["scope"] for flag in command["flags"]} - {"common"}
    groups = [f"_{title}_" for scope, title in SCOPE_TITLES.items() if scope in scopes]
    if groups:
        yield from (f"It takes the options under {'; '.join(groups)}.", "")
    for flag in command["flags"]:
        if flag["scope"] == "command":
            yield from flag_definition(flag)


def commands(program: Table) -> Iterator[str]:
    for command in program["commands"]:
        yield from command_section(command)


def options(program: Table) -> Iterator[str]:
    for scope, title in SCOPE_TITLES.items():
        yield from (f"## {title}", "")
        flags = {
            flag["name"]: flag
            for command in program["commands"]
            for flag in command["flags"]
            if flag["scope"] == scope
        }
        for flag in flags.values():
            yield from flag_definition(flag)


def keys(program: Table) -> Iterator[str]:
    for key in program["keys"]:
        value = f'"_{escape(key["value"])}_"' if key["value"] else "true|false"
        if key["repeats"]:
            value = f"[{value}, ...]"
        yield from definition(f"*{key['name']}* = {value};", key["help"])


def shell_array(name: str, words: list[str]) -> str:
    return f"{name}=({' '.join(map(shlex.quote, words))})"


def flag_spellings(flag: Table) -> list[str]:
    return [f"--{flag['name']}"] + [f"--no-{flag['name']}"] * flag["negatable"]


def bash_flag(flag: Table, spelling: str) -> str:
    needs_value = flag["value"] and not flag["value_is_optional"]
    return f"{spelling}={flag['value']}" if needs_value else spelling


def bash_cases(program: Table) -> Iterator[str]:
    """Sets `operands`, and `flags`, each of which is --NAME or --NAME=KIND."""
    for command in program["commands"]:
        flags = [bash_flag(f, spelling) for f in command["flags"] for spelling in flag_spellings(f)]
        operands = shell_array("operands", (command["operands"] or "").split())
        yield f"\t{command['name']}) {operands} {shell_array('flags', flags)} ;;"
    yield f"\t'') operands=({'|'.join(c['name'] for c in program['commands'])!r}) ;;"


def zsh_flag(flag: Table, spelling: str) -> str:
    summary = re.sub(r"([\[\]:\\])", r"\\\1", flag["help"].split(". ")[0].rstrip("."))
    start = "*" * flag["repeats"] + spelling
    if not flag["value"]:
        return f"{start}[{summary}]"
    kind = flag["value"].replace(":", "\\:")
    equals = "=-" if flag["value_is_optional"] else "="
    return f"{start}{equals}[{summary}]:{kind}:{{_iser_attach_value {shlex.quote(kind)}}}"


def zsh_operand(kind: str) -> str:
    position = "*" if kind.endswith("...") else ":" * kind.startswith("[")
    kind = kind.strip("[].")
    return f"{position}:{kind}:{{_iser_attach_value {shlex.quote(kind)}}}"


def zsh_cases(program: Table) -> Iterator[str]:
    """Sets `specifications`: for _arguments, or with no command for _describe."""
    for command in program["commands"]:
        words = [zsh_flag(f, spelling) for f in command["flags"] for spelling in flag_spellings(f)]
        words += [zsh_operand(kind) for kind in (command["operands"] or "").split() if kind != "--"]
        yield f"\t{command['name']}) {shell_array('specifications', words)} ;;"
    words = [f"{command['name']}:{command['summary']}" for command in program["commands"]]
    yield f"\t'') {shell_array('specifications', words)} ;;"


SECTIONS: dict[str, Callable[[Table], Iterator[str]]] = {
    "@COMMANDS@": commands,
    "@OPTIONS@": options,
    "@KEYS@": keys,
    "# @BASH_CASES@": bash_cases,
    "# @ZSH_CASES@": zsh_cases,
}


def main(help_file: str, template: str) -> None:
    program = json.loads(Path(help_file).read_text(encoding="utf-8"))
    for line in Path(template).read_text(encoding="utf-8").splitlines():
        section = SECTIONS.get(line.strip())
        print("\n".join(section(program)) if section else line)


if __name__ == "__main__":
    main(*sys.argv[1:])
