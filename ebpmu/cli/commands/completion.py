"""Prints the shell code that makes Tab complete commands, flags, events and groups."""

import argparse
import importlib
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from argcomplete import CompletionFinder, shellcode
from argcomplete.completers import DirectoriesCompleter, FilesCompleter

from ebpmu.cli.options import keyword
from ebpmu.cli.output import Output
from ebpmu.model.grouping import SCOPES, TASK_KEYS
from ebpmu.perf.probing import open_catalog

EXAMPLES = """examples:
  eval "$(ebpmu completion bash)"    in ~/.bashrc
  eval "$(ebpmu completion zsh)"     in ~/.zshrc, after compinit
  ebpmu completion fish | source     in ~/.config/fish/config.fish"""

_FILE_METAVARS = ("FILE", "CAPTURE", "CAPTURE|FOLDER", "OLD", "NEW")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", type=keyword, choices=("bash", "zsh", "fish"))


def run(options: argparse.Namespace) -> int:
    with Output() as output:
        output.write(shellcode(["ebpmu"], shell=options.shell))
    return 0


def answer_the_shell(commands: Mapping[str, str]) -> None:
    """Prints the completions that the shell has asked for, and ends the process."""
    parser = argparse.ArgumentParser("ebpmu")
    parser.add_argument("--version", action="store_true")
    subparsers = parser.add_subparsers()
    for name, summary in commands.items():
        command = importlib.import_module(f"ebpmu.cli.commands.{name}")
        command.add_arguments(subparsers.add_parser(name, help=summary))
    CompletionFinder()(parser, always_complete_options=False, default_completer=_values)  # type: ignore[arg-type]


def _values(prefix: str, action: argparse.Action, **context: Any) -> Iterable[str]:
    if action.dest == "events":
        earlier, comma, last = prefix.rpartition(",")
        with open_catalog() as catalog:
            names = [_as_typed(last, resolved.canonical) for resolved in catalog.named_events()]
            # There are thousands, so they come once a subsystem is named.
            names += catalog.tracepoints.names if ":" in last else []
        return (earlier + comma + name for name in names)
    if action.dest == "by":
        return map(",".join, product(TASK_KEYS, SCOPES)) if "," in prefix else (*TASK_KEYS, *SCOPES)
    if action.dest == "cgroup" or action.metavar == "FOLDER":
        folders: Iterable[str] = DirectoriesCompleter()(prefix)
        return folders
    if action.metavar in _FILE_METAVARS or action.dest == "command":
        files: list[str] = FilesCompleter()(prefix, action=action, **context)
        return files
    return ()


def _as_typed(typed: str, name: str) -> str:
    """Returns the name in the typed letter case, since shells keep only what continues the typed letters."""
    spellings = (name, name.lower(), name.upper())
    return next((each for each in spellings if each.startswith(typed)), name)
