"""A drain does not wait for ever on a CPU where a task was preempted while it ended its own slice."""

from ebpmu.bpf import abi
from tests.support import CPUS, writes_by


def set_ending_slice(session, cpu, tasks):
    """Leaves the CPU's state as a task does that is preempted inside end_slice(), or that has come back."""
    session._collector.programs.cpu_states.write(cpu, abi.cpu_state.ending_slice, tasks)


def test_the_other_cpus_go_on_and_the_stalled_one_is_called_lost(session, new_puppet):
    stalled, free = new_puppet(), new_puppet()
    stalled.do(f"cpu {CPUS[0]}")
    free.do(f"cpu {CPUS[1]}")
    with session(pid=[stalled.pid, free.pid]) as counting:
        set_ending_slice(counting, CPUS[0], 1)
        for _ in range(3):
            stalled.do("write 100")
            free.do("write 7")
            during = counting.read()
            assert writes_by(during, "process") == {free.pid: 7}
            assert during.lost["missed_switches"] > 0

        set_ending_slice(counting, CPUS[0], 0)
        assert writes_by(counting.read(), "process") == {None: 300}
        stalled.do("write 5")
        assert writes_by(counting.read(), "process") == {stalled.pid: 5}
