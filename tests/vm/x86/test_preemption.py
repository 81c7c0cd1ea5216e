"""What a kernel that preempts its own code must not change."""

from tests.vm.x86.machines import only


@only("zen4", hypervisor=False)
def test_faults_stay_with_their_task_while_a_preempted_map_call_keeps_programs_from_running(guest):
    result = guest.json(
        """
        mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
        mode=/sys/kernel/debug/sched/preempt
        trap "echo $(sed 's/.*(//; s/).*//' $mode) > $mode" EXIT
        echo full > $mode
        ebpmu stat --json --by comm -e page-faults,minor-faults,major-faults -- faults_beside_map_calls
        """
    )
    (toucher,) = (row["counts"] for row in result["rows"] if row["comm"] == "toucher")
    # Its first sleep may need a page of code and one of stack.
    assert 300 <= toucher["page-faults"] == toucher["minor-faults"] <= 303
