"""Opening rows, the help and saving a trace, on a real terminal."""

import json
import re

import pytest

from tests.support import ebpmu

pytestmark = pytest.mark.concurrent


def test_enter_opens_a_container_down_to_its_threads(tmux, node, puppet):
    container = node.container("shop/cart", "server")
    puppet.do("name outside spawn forever end")
    container.add(puppet.pid)
    inside = puppet.do("name inside spawn thread name worker forever end end name parent")[0]
    tmux.top(
        "-p", puppet.pid, "--by", "container", "--waits", environment=f"EBPMU_CONTAINER_LOGS={node.logs}"
    )
    tmux.sees("shop/cart/server")
    for key in ("/", "c", "a", "r", "t"):
        tmux("send-keys", key)
    tmux.press("Enter", "^Filter: cart +1/1")
    tmux.press("Enter", r"processes of shop/cart/server(.*\n)*.*COMMAND.*\n.* inside.*\n.* parent.*\n\n")
    tmux.press("Enter", rf"threads of inside \({inside}\)(.*\n)*.*THREAD.*\n.* worker\n.* inside\n\n")
    tmux.press("Escape", "processes of shop/cart/server")
    tmux.press("Escape", "by container")
    tmux.press("G", rf"^[^/\n]* …[^/\n]*-{container.id[:12]}….scope$")
    tmux.press("q", "status=0")


def test_the_help_scrolls_in_a_small_terminal(tmux, puppet):
    tmux.top("-p", puppet.pid)
    tmux.sees("by process")
    tmux("resize-window", "-x", 40, "-y", 8)
    tmux.press("?", r"^Keys(.*\n)*1-7/")
    tmux.press("NPage", "^8-14/")
    tmux.press("End", r"MPKI\s+misses/1000\s+instr\.")
    tmux.press("Home", "^Keys")
    tmux.press("Escape", "q quit")


def test_a_trace_is_saved_with_its_callers(tmux, split, tmp_path):
    tmux.type(f"cd {tmp_path}")
    tmux.top("-e", "faults:u", "--", split, 99999999)
    tmux.sees(r"^ +\d+ .* split")
    tmux.press("t", "← parse ← main")
    name = tmux.press("s", r"^Traced split.*\nsaved (ebpmu-\S+\.ebpmu);")[1]
    tmux("send-keys", "s")
    tmux.press("q", rf"^ebpmu: saved {re.escape(name)}(.*\n)*status=0")
    assert [each.name for each in tmp_path.iterdir()] == [name]
    result = json.loads(ebpmu("report", "--json", tmp_path / name).stdout)
    callers = {result["frames"][at]["symbol"] for stack in result["stacks"] for at in stack["frames"]}
    assert result["complete"]
    assert {"heavy", "parse", "main"} <= callers


def test_a_burst_that_is_over_is_found_again(tmux, puppet):
    tmux.top("-p", puppet.pid, "-e", "faults", "--waits")
    tmux.sees(r"^ +\d+ .* puppet")
    (burst,) = puppet.do("fork name burst times 20 pages 1000 end end")
    tmux.sees(r"\A(?!(.*\n)* +\d+ .* burst)(.*\n)*exited within 10 s: burst")
    row = rf"COMMAND.*\n +{burst} .* burst"
    tmux.press("P", rf"PAUSED(.*\n)*.*{row}(.*\n)*The total of faults was highest here")
    tmux.press("{", "^Nothing older is kept")
    tmux.press("]", r"\[ \] step")
    tmux.press("[", r"\[ \] step")
    tmux.press("[", "^Nothing older is kept")
    tmux.press("@", "^Go to:")
    tmux.type("soon")
    tmux.sees("^'soon' is not a time")
    tmux.press("@", "^Go to:")
    tmux.type("+1h")
    tmux.sees("^Nothing is newer yet")
    tmux.press("P", row)
    tmux.press("t", "burst has exited")
    tmux.press("Escape", "Space resume")
    tmux.press("Space", r"\A(?!.*PAUSED)")
    tmux.press("q", "status=0")
