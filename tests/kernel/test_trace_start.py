"""A trace's samples begin when its counts do."""

from contextlib import closing

from ebpmu.counting.plan import CountingOptions
from ebpmu.host.targets import find_target
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import cpu_samples, trace_plan
from ebpmu.sampling.tracer import Tracer

EVENT = "syscalls:sys_enter_getpid"


def test_what_the_target_does_during_the_first_drains_is_sampled_if_it_is_counted(puppet):
    class Busy:
        """Has the target work in the part of each drain that follows the end of its interval."""

        def add_facts(self, *_):
            puppet.do("getpid 100")

    request, target = Request(period=1), find_target(puppet.pid, *[None] * 7, True, False)
    tracer = Tracer(trace_plan(EVENT, request, target, CountingOptions()), "puppet", [cpu_samples(request)])
    with closing(tracer.collector):
        tracer.collector.fact_finder = Busy()
        first = tracer.start()
    assert first.counts.sum_of("targets").counts[EVENT] == 100
    assert sum(each.weight for each in first.bins) == 100
