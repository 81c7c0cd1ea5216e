"""The live view, driven as a person would."""

import os
import re
import select
import shutil
import signal

import pytest

from tests.support import wait_until

pytestmark = pytest.mark.concurrent

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:3[0-8]|9[0-7])m")


@pytest.fixture
def workers(puppet, new_cgroup):
    """`alpha` burns CPU, `beta` makes page faults in its thread `helper`; both are the puppet's children."""
    new_cgroup("ui").add(puppet.pid)
    return puppet.do("spawn name alpha forever end"), puppet.do(
        "spawn name beta thread name helper times 9999999 pages 200 nap 5 end end end"
    )


def test_t_traces_the_selected_row_alone(tmux, split):
    rival = shutil.copy(split, split.with_name("rival"))
    both = f"{split} 99999999 & {rival} 99999999 1 & wait"
    tmux.top(
        "-e", "software/config=2,name=misses/u", "--sort", "name", "--", "timeout", 100, "sh", "-c", both
    )
    pid = tmux.sees(r"^ +(\d+) .* rival .*\n.* split ")[1]
    tmux.press("j", "^2/")
    tmux.press("Left", "misses/s▼")
    tmux.press("t", rf"^Tracing split \((?!{pid})\d+\)")
    heavy = r" *7[3-7].\d% .* heavy +split .*\n +100% ← parse ← main\n"
    tmux.sees(rf"^misses by function.*\n.*\n{heavy} *2[3-7].\d% .* light +split .*\n +100% ← render ← main")
    assert "rival" not in tmux.screen()
    tmux.press("Escape", "q quit  . help")
    tmux.press("Right", "COMMAND▲")
    descriptors = len(os.listdir(f"/proc/{tmux.pid_of_top()}/fd"))

    # By CPU time the kernel's functions come first, and may leave `heavy` no room on the screen.
    tmux.type("/rival")
    tmux.press("Left", "misses/s▼")
    tmux.press("g", "by thread")
    tmux.press("t", rf"^Tracing thread rival \({pid}\)(.*\n)*.* heavy +rival ")
    os.kill(int(pid), signal.SIGKILL)
    tmux.sees(r"^Traced thread rival(.*\n)*.* heavy +rival ")
    tmux.press("t", f"^Cannot trace .*\n\nthere is no thread {pid}")
    tmux.press("Escape", "THREAD")
    tmux.press("Escape", "^1/")
    wait_until(lambda: len(os.listdir(f"/proc/{tmux.pid_of_top()}/fd")) <= descriptors)

    tmux.press("g", r"NAME.*\n.* split$")
    tmux.press("t", r"^Tracing tasks named split(.*\n)*.* heavy +split ")
    tmux.press("q", "status=0")


def test_every_key(tmux, puppet, workers):
    first, second = r"COMMAND.*\n.* {}\b", r"COMMAND.*\n.*\n.* {}\b"
    tmux.top("-p", puppet.pid, "-e", "faults,cs")
    tmux.sees(r"faults/s▼")
    tmux.sees(first.format("beta /tmp"))
    tmux.sees(r"^faults +[\d.]+k/s +[▁-█]{3}")

    tmux.press("Left", "CPU%▼")
    tmux.sees(first.format("alpha"))
    tmux.press("r", "CPU%▲")
    tmux.sees(first.format("beta"))
    tmux.press("r", "CPU%▼")
    for key, heading in (
        ("<", "PID▲"),
        ("Left", "COMMAND▲"),
        ("Right", "PID▲"),
        (">", "CPU%▼"),
        ("s", "faults/s▼"),
    ):
        tmux.press(key, heading)
    tmux.press("c", first.format("beta") + "$")
    tmux.press("c", first.format("beta /tmp"))

    for down, up in (("Down", "Up"), ("j", "k"), ("NPage", "PPage"), ("End", "Home")):
        tmux.press(down, "^2/2 ")
        tmux.press(up, "^1/2 ")
    tmux.sees(second.format("alpha"))

    tmux.press("Enter", rf"threads of beta \({workers[1][0]}\)")
    tmux.sees(r"THREAD.*\n.* helper$\n\n")
    tmux.press("Escape", "by process")

    tmux.press("/", "^Filter:")
    for key in ("A", "L", "P", "H", "A", " ", "q"):
        tmux("send-keys", key)
    tmux.sees("No row matches")
    tmux.press("BSpace", first.format("alpha") + r".*\n\n")
    tmux.press("Enter", "^Filter: ALPHA +1/1 ")
    tmux.press("Escape", r"^\d/2 ")
    tmux.press("/", "^Filter:")
    tmux.press("@", "No row matches")
    tmux.press("C-u", first.format("beta"))
    tmux.press("Escape", "q quit")

    tmux.press("g", r"by thread(.*\n)*.* helper")
    tmux.press("g", r"NAME.*\n.* helper$")
    tmux.press("g", r"CGROUP.*\n.* /ebpmu-test-\d+-ui$")
    tmux.press("g", "CONTAINER")
    tmux.press("g", r"CPU#")
    tmux.press("g", r"SOCKET +CORE")
    tmux.press("g", "by socket")
    tmux.press("G", "by core")
    tmux.press("H", "by thread")
    tmux.press("H", "by process")

    for key in ("?", "h", "F1"):
        tmux.press(key, r"^Keys(.*\n)*  q +quit")
        tmux.press("q", "by process")

    tmux.press("Space", "PAUSED")
    frozen = tmux.screen()
    puppet.do("name gamma spin 300")
    assert tmux.screen() == frozen
    tmux.press("p", r"\A(?!.*PAUSED)")
    tmux.press("q", "status=0")


def test_processes_that_have_just_exited_are_shown(tmux, puppet):
    tmux.top("-p", puppet.pid, "-e", "faults")
    tmux.sees("by process")
    puppet.start("times 9999999 fork name brief end nap 50 end")
    tmux.sees(r"exited within 10 s: brief x\d+(.*\n)*.* brief \(exited\)")


def test_it_fits_follows_a_resize_and_scrolls_its_columns(tmux, puppet, workers):
    events = [f"faults/name=long-event-name-{index}/" for index in range(12)]
    puppet.do("times 60 spawn name 漢字%1b[2J漢字 times 9999999 sleep 50 end end end")
    tmux.top("-p", puppet.pid, "-e", ",".join(events), environment="COLUMNS=80 LINES=24")
    for width, height in ((80, 24), (140, 40), (40, 10), (80, 24)):
        tmux("resize-window", "-x", width, "-y", height)
        tmux.sees(rf"\Aebpmu top.{{{width - 17}}}\d\d:\d\d:\d\d\n(.*\n){{{height - 2}}}1/\d+ +q quit")
    tmux.sees(r"漢字\\x1b\[2J")
    tmux("resize-window", "-x", 2, "-y", 1)
    tmux("resize-window", "-x", 80, "-y", 24)
    for _ in range(11):
        tmux("send-keys", "Right")
    tmux.sees(r"long-event-name-11/s▼ COMMAND +\+11")


@pytest.mark.parametrize(("environment", "has_colour"), [("", True), ("NO_COLOR=1", False)])
def test_no_color(tmux, puppet, workers, environment, has_colour):
    tmux.top("-p", puppet.pid, environment=environment)
    tmux.sees("alpha")
    assert bool(COLOUR.search(tmux("capture-pane", "-pe"))) == has_colour


@pytest.mark.parametrize("ending", ["q", "C-c", "C-\\", signal.SIGTERM, signal.SIGHUP, "target", "frames"])
def test_every_ending_restores_the_terminal(tmux, puppet, ending):
    before = tmux.modes()
    tmux.top("-p", puppet.pid, *(["-n", 3] if ending == "frames" else []))
    tmux.sees("by process")
    if ending == "target":
        puppet.finish()
    elif isinstance(ending, signal.Signals):
        assert tmux.modes() != before
        os.kill(tmux.pid_of_top(), ending)
    elif ending != "frames":
        tmux("send-keys", ending)
    tmux.sees("^status=0")
    assert tmux.modes() == before
    assert ("by process" in tmux.screen()) == (ending in ("target", "frames"))


def test_ctrl_z_gives_the_terminal_back_and_fg_takes_it_again(tmux, puppet, workers):
    before = tmux.modes()
    tmux.top("-p", puppet.pid)
    tmux.sees("alpha")
    tmux.press("C-z", "Stopped")
    assert tmux.modes() == before
    tmux.type("fg; echo resumed=$?")
    tmux.sees("alpha")
    tmux.press("g", "by thread")
    tmux.press("q", "^resumed=0")
    assert tmux.modes() == before


def test_closing_the_terminal_ends_it(tmux, puppet):
    tmux.top("-p", puppet.pid)
    tmux.sees("by process")
    pidfd = os.pidfd_open(tmux.pid_of_top())
    tmux("kill-server")
    assert select.select([pidfd], [], [], 60)[0]
    os.close(pidfd)


def test_a_commands_output_waits_until_the_view_has_closed(tmux, new_fifo):
    go = new_fifo("go")
    tmux.top("--", "sh", "-c", f"echo $((6 * 7))th; read line < {go}; exit 5")
    tmux.sees(" s to ")
    assert "42th" not in tmux.screen()
    go.write_text("\n")
    tmux.sees(r"^42th\nstatus=5")
