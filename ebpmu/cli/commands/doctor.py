"""Checks each prerequisite, counts a known workload, and says how to fix what fails."""

import argparse

from ebpmu.cli.checks import Check, Status, check_without_root, run_checks
from ebpmu.cli.options import EVENT_SYNTAX, add_event_argument
from ebpmu.cli.output import Output
from ebpmu.cli.versions import version_of
from ebpmu.errors import PrivilegeError
from ebpmu.events.vendor.libpfm import loaded_version
from ebpmu.exporters.json import json_line
from ebpmu.exporters.text.formatting import printable
from ebpmu.host.facts import machine_facts
from ebpmu.host.machine import Machine
from ebpmu.host.privileges import known_obstacle
from ebpmu.perf.probing import open_catalog

EXAMPLES = """examples:
  ebpmu doctor             exits with 1 if counting does not work here
  ebpmu doctor --json      the same, for a bug report
  ebpmu doctor -e cycles   also what this event adds to a context switch"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_event_argument(parser, f"time a context switch with these, {EVENT_SYNTAX} (default: those of `stat`)")


def run(options: argparse.Namespace) -> int:
    machine = Machine()
    facts = machine_facts(machine)
    checks, obstacle = list(run_checks(machine, options.events)), known_obstacle()
    if without_root := check_without_root() if obstacle else None:
        checks.append(without_root)
    works = all(check.status != Status.FAIL for check in checks)
    with Output() as output:
        if options.json:
            versions = {package: version_of(package) for package in ("ebpmu", "rich", "pyroute2")}
            with open_catalog() as catalog:
                facts["core_kinds"] = catalog.vendor.sources.core_facts()
            report = {"ok": works, "versions": versions | {"libpfm4": loaded_version()}, "machine": facts}
            output.write(json_line(report | {"checks": [check._asdict() for check in checks]}))
        else:
            lines = ["Linux {kernel} on {architecture}, {cpu}, CPUs {online_cpus}".format(**facts), ""]
            for check in checks:
                lines.append(f"{check.status:5} {check.name:15} {check.detail}")
                lines += [f"{'':22}remedy: {check.remedy}"] if check.remedy else []
            lines += ["", _conclusion(works, without_root)]
            output.write("".join(f"{printable(line)}\n" for line in lines))
    if obstacle:
        raise PrivilegeError(obstacle)
    return 0 if works else 1


def _conclusion(works: bool, without_root: Check | None) -> str:
    if without_root and without_root.status == Status.OK:
        return "Only your own COMMAND can be measured, with `stat` and `trace`."
    return "Counting works." if works else "Counting does not work here."
