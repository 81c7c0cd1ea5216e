"""Gives the exporter intervals that have samples with whole stacks too."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from ebpmu.agent.profile_plan import ProfilePlan
from ebpmu.counting.loop import Watcher
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile
from ebpmu.results.row import Layout
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import cpu_samples
from ebpmu.sampling.tracer import Tracer
from ebpmu.symbols.options import NamingOptions

# A prime, so that it does not keep step with timers.
FREQUENCY = 19


class Profiling:
    """It is the `Measurement` of `--profile`."""

    def __init__(self, plan: ProfilePlan, label: str, resources: ExitStack) -> None:
        source = cpu_samples(Request(FREQUENCY, stacks=True), plan.sampled)
        naming = NamingOptions(keep_code=True)
        self._tracer = resources.enter_context(Tracer(plan.counting, label, [source], naming=naming))
        self.collector = self._tracer.collector
        self.notes: Sequence[str] = self._tracer.notes
        self.watchers: Sequence[Watcher] = [self._tracer]
        self.finish_samples = self._tracer.finished
        schema = self.collector.schema
        exported = (each for each in schema.layout.counted if each.event.name not in plan.unexported)
        self._exported = replace(schema, layout=Layout([*exported, *schema.layout.socket_columns]))
        self._tracer.start()

    def take(self) -> Profile:
        return self._tracer.take_part()

    def exported(self, counts: Counts) -> Counts:
        return replace(counts, schema=self._exported)
