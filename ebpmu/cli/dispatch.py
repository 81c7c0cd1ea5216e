"""Picks the command, and turns errors into a message and an exit status."""

import argparse
import importlib
import os
import re
import shlex
import sys
from types import ModuleType
from typing import NoReturn

from ebpmu.cli.launcher import CannotStartError
from ebpmu.cli.output import Output, fill_closed_streams, tell
from ebpmu.cli.signals import signals
from ebpmu.errors import Error, PrivilegeError, UsageError, as_our_errors
from ebpmu.host.privileges import sudo_would_help
from ebpmu.host.processes import own_environment
from ebpmu.model.wording import close_matches

_COMMANDS = {
    "top": "show live which process causes which events",
    "stat": "count a command, a target or the machine, and print the result",
    "trace": "find the functions and callers that cause the events, and save a capture",
    "sharing": "find the threads that fight over cache lines, and save a capture",
    "report": "show a capture as text, JSON, folded stacks, pprof or a flame graph",
    "annotate": "show which instructions of a function have the samples of a capture",
    "diff": "compare two captures or results of stat, and fail a regression",
    "export": "serve counts by container to Prometheus",
    "list": "show the events that this machine can count",
    "doctor": "check the prerequisites and count a known workload",
    "completion": "print the shell code for Tab completion",
}
_WITH_FILTERS = ("report", "annotate", "diff")
_FOR_WAITS = dict.fromkeys(
    ("--wait", "--waits", "--offcpu", "--off-cpu"),
    "`top`, `stat` and `export` take --waits for the times, and `trace` takes --off-cpu for the stacks",
)
_EXAMPLES = """examples:
  ebpmu doctor                   does counting work here
  ebpmu top -e page-faults       who causes page faults
  ebpmu trace -g -- ./program    a program's hot functions
  ebpmu record -F 99 ./program   the same as trace; perf's flags work, or name ours
  ebpmu help stat                a command's flags and examples"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, epilog: str | None = None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, None, description, epilog, formatter_class=formatter, allow_abbrev=False)

    @property
    def flags(self) -> dict[str, argparse.Action]:
        return self._option_string_actions

    def print_help(self, file: object = None) -> None:
        with Output() as output:
            output.write(self.format_help())

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            typed = re.findall(r"(?<= )(?:--[\w-]+|-\w)", message)
            for flag in filter(_FOR_WAITS.get, typed):
                message += f"; {_FOR_WAITS[flag]}"
        raise UsageError(f"{message}; see `{self.prog} --help`")


def _nearest_command(typed: str) -> str:
    from ebpmu.cli.perf_flags.table import COMMANDS

    word = typed.strip().lower()
    if word in COMMANDS:
        return f"for perf's {word} use `ebpmu {COMMANDS[word]}`"
    if near := close_matches(word, [*_COMMANDS, "record"]):
        return f"did you mean {near[0]}?"
    return f"choose from {', '.join(_COMMANDS)}"


def _with_times_joined(arguments: list[str]) -> list[str]:
    """Writes `--time -5m..` as `--time=-5m..`, since argparse would take the value for a flag."""
    joined: list[str] = []
    for each in arguments:
        is_time = joined[-1:] in (["--time"], ["--old-time"]) and re.match(r"-[ .0-9]", each)
        joined.append(f"{joined.pop()}={each}" if is_time else each)
    return joined


def _options(name: str, command: ModuleType, arguments: list[str]) -> argparse.Namespace:
    """Parses the arguments as ours, and only if that fails as perf's."""
    parser = _Parser(f"ebpmu {name}", command.__doc__, command.EXAMPLES)
    command.add_arguments(parser)
    # Otherwise a flag between two optional operands would make the second an error.
    parse = parser.parse_intermixed_args if name in ("annotate", "diff") else parser.parse_args
    # The arguments of a COMMAND must stay as they are, and a replay has none.
    is_replay = name == "top" and "--" not in arguments and "--replay" in " ".join(arguments)
    if is_replay or name in _WITH_FILTERS:
        arguments = _with_times_joined(arguments)
    try:
        options = parse(arguments)
        # argparse takes a word with a space, such as --pre='make clean', for the start of a COMMAND.
        if (words := getattr(options, "command", None)) and words[0].startswith("-") and " " in words[0]:
            parser.error(f"unrecognized arguments: {words[0]}")
        return options
    except UsageError:
        from ebpmu.cli.perf_flags.translation import translated

        if not (translation := translated(name, arguments, parser.flags)):
            raise
    options = parse(translation.arguments)
    for note in translation.notes:
        tell(note)
    return options


def _dispatch(arguments: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from ebpmu.cli.commands.completion import answer_the_shell

        answer_the_shell(_COMMANDS)
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if arguments[:1] == ["record"]:
        arguments = ["trace", *arguments[1:]]
    if arguments and arguments[0] in _COMMANDS:
        command = importlib.import_module(f"ebpmu.cli.commands.{arguments[0]}")
        options = _options(arguments[0], command, arguments[1:])
        if getattr(options, "event_files", None) is not None:
            from ebpmu.events.vendor.folder import use_folder

            use_folder(options.event_files)
        try:
            signals.listen()
            return int(command.run(options))
        finally:
            signals.protect_result()

    if arguments and not arguments[0].startswith("-"):
        raise UsageError(f"there is no command {arguments[0]!r}; {_nearest_command(arguments[0])}")

    listing = "\n".join(f"  {name:12}{summary}" for name, summary in _COMMANDS.items())
    about = f"Exact CPU performance counts per process, thread and cgroup.\n\ncommands:\n{listing}"
    parser = _Parser("ebpmu", about, _EXAMPLES)
    parser.usage = "ebpmu [-h] [--version] COMMAND ..."
    parser.add_argument("--version", action="store_true", help="print the version")
    if parser.parse_args(arguments[:1]).version:
        from ebpmu.cli.versions import version_of

        with Output() as output:
            output.write(f"ebpmu {version_of('ebpmu')}\n")
        return 0
    sys.stderr.write(parser.format_help())
    return 2


def _sudo_line(arguments: list[str]) -> str:
    """Returns this call as one that works under sudo, which has its own PATH, environment and packages."""
    from ebpmu.events.vendor.folder import FOLDER_VARIABLE

    started_as_module = os.path.basename(sys.argv[0]) == "__main__.py"
    program = [sys.executable, "-m", "ebpmu"] if started_as_module else [os.path.abspath(sys.argv[0])]
    packages = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    variables = [f"PYTHONPATH={packages}"] if sys.prefix == sys.base_prefix else []
    if folder := own_environment().get(FOLDER_VARIABLE.encode()):
        variables.append(f"{FOLDER_VARIABLE}={os.fsdecode(folder)}")
    return shlex.join(["sudo", *(["env", *variables] if variables else []), *program, *arguments])


def run_command_line() -> int:
    arguments = sys.argv[1:]
    # An interrupt that lands in a finalizer cannot propagate. The loop then sees the signal.
    sys.unraisablehook = lambda raised: None if signals.stops else sys.__unraisablehook__(raised)
    try:
        with as_our_errors():
            fill_closed_streams()
            return _dispatch(arguments)
    except CannotStartError as error:
        tell(str(error))
        return error.status
    except PrivilegeError as error:
        tell(f"{error}. Try: {_sudo_line(arguments)}" if sudo_would_help() else str(error))
        return 1
    except Error as error:
        tell(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except BaseException as error:
        # Python wraps an interrupt that comes while it creates a class.
        if KeyboardInterrupt in (type(error), type(error.__cause__)):
            return signals.die()
        raise
