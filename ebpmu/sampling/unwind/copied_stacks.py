"""Unwinds the copies of stacks as they come, and matches them with the sums of samples at each drain.

BPF sums every sample, and copies stacks only as fast as they are read. The callers of the samples without a
copy come from frame pointers where the rules vouch for those, or else are estimated.
"""

from collections.abc import Hashable, Sequence
from itertools import islice

from ebpmu.bpf.objects import Map
from ebpmu.model.cuts import Cut
from ebpmu.sampling.sample_tables import SampleEntry
from ebpmu.sampling.sampled_events import EventsWithStacks
from ebpmu.sampling.source import TraceContext
from ebpmu.sampling.unwind.copies import StackRings, sampled
from ebpmu.sampling.unwind.estimates import Copy, Share, estimated
from ebpmu.sampling.unwind.unwinder import Unwinder
from ebpmu.sampling.unwind.walk import UserStack

BATCH = 64
"""After so many stacks the sideband is read again, or a new interpreter would go unnoticed meanwhile."""
_NOTABLE_SHARE = 0.01
_CONTINUOUS_RING_BYTES = 1 << 20


class CopiedStacks:
    def __init__(self, stack_bytes: int, ring_map: Map, ring_bytes: int, context: TraceContext) -> None:
        self._context, is_continuous = context, context.naming.is_continuous
        # In the exporter each copy wakes us, since a drain would be too late for a short process's files.
        ring_bytes = _CONTINUOUS_RING_BYTES if is_continuous else ring_bytes
        self._rings = StackRings(
            list(context.rings.cpus), stack_bytes, ring_map, ring_bytes, is_continuous, context.resources
        )
        self.unwinder = Unwinder(context.symbolizer, context.resources)
        self.capacity = self._rings.capacity
        self._unwound: dict[tuple[int, int, int], UserStack | None] = {}
        self._earlier: dict[tuple[int, int, int], UserStack | None] = {}
        """These were read before the last drain. Their entries come with the next one at the latest."""
        self._samples = self._estimated = 0
        context.rings.on_hotplug.append(self._resume)
        context.on_renewal.append(self._renew)

    def _renew(self) -> None:
        self.unwinder.renew(self._context.symbolizer)
        self._samples = self._estimated = 0

    def attach(self, events: EventsWithStacks) -> None:
        self._events = events
        self._context.ring_readers[self._rings.descriptor] = self._read

    def _resume(self, cpu: int) -> None:
        self._rings.resume(cpu)
        self._events.tables.acknowledge_copies(cpu, None)

    def _read(self) -> None:
        unread = {cpu: waiting for cpu, ring in self._rings.cpus.items() if (waiting := ring.buffer.unread())}
        copies = (
            (cpu, *each) for cpu, waiting in unread.items() for each in self._rings.copies(cpu, waiting)
        )
        while batch := list(islice(copies, BATCH)):
            self._context.follow_sideband()  # it then has all that came before these copies
            jobs = {}
            for cpu, entry, pid, copy in batch:
                self._events.tables.acknowledge_copies(cpu, 1)
                self._unwound[_key(entry)] = None
                for listener in self._context.on_stack_copy:
                    listener(pid)
                if copy and (
                    job := sampled(entry, pid, copy, self._events.interrupts_late(entry.event, cpu))
                ):
                    jobs[_key(entry)] = job
            self._unwound.update(zip(jobs, self.unwinder.unwind(list(jobs.values())), strict=True))

    def shares(self, entries: Sequence[tuple[SampleEntry, bool]], may_estimate: bool) -> list[Share]:
        """Takes the entries of a drain, each with whether it is of a precise event."""
        self._read()
        unwound, self._earlier, self._unwound = self._earlier | self._unwound, self._unwound, {}
        shares, uncopied = [], []
        for entry, interrupts_late in entries:
            self._samples += entry.samples
            share = Share(entry, interrupts_late, None, entry.samples, entry.weight)
            if _key(entry) in unwound:
                shares.append(share._replace(user=unwound[_key(entry)]))
                # Those that were due for a copy and got none have joined the last that looked alike.
                self._estimated += max(0, entry.samples - entry.most_samples)
            else:
                uncopied.append(share)
        passed_over: list[Share] = []
        for share in self._by_frame_pointers(uncopied):
            is_estimated = may_estimate and _lacks_callers(share) and not share.entry.copy_period
            (passed_over if is_estimated else shares).append(share)
        threads = {share.entry.thread for share in passed_over}
        copied = [share for share in shares if share.entry.thread in threads and _key(share.entry) in unwound]
        # A copy that frame pointers could have replaced stands for samples that have their own callers.
        copies = [
            Copy(seen, share.user._replace(addresses=share.addresses[len(seen.addresses) :]))
            for share, seen in zip(copied, self._by_frame_pointers(copied), strict=True)
            if share.user
            and _lacks_callers(seen)
            and share.addresses[: len(seen.addresses)] == seen.addresses
        ]
        estimates = list(estimated(passed_over, copies, self._last_function))
        self._estimated += sum(share.samples for share in estimates if not _lacks_callers(share))
        return shares + estimates

    def _last_function(self, share: Share) -> Hashable:
        *callees, address = share.addresses
        pid, time_ns = self._context.pid_of(share.entry.thread), share.entry.first_ns
        (frame,), _ = self._context.symbolizer.stack(pid, [address - bool(callees)], time_ns, time_ns, 0)
        return frame.address - (frame.symbol_offset or 0)

    def _by_frame_pointers(self, shares: list[Share]) -> list[Share]:
        pid_of = self._context.pid_of
        jobs = [sampled(each.entry, pid_of(each.entry.thread), None, each.interrupts_late) for each in shares]
        stacks = iter(self.unwinder.unwind([job for job in jobs if job]))
        return [share._replace(user=job and next(stacks)) for share, job in zip(shares, jobs, strict=True)]

    def notes(self) -> list[str]:
        notes = self.unwinder.notes()
        if self._estimated > _NOTABLE_SHARE * self._samples:
            # It is a share, since `sharing` takes one sample's stack at each of its breakpoints.
            notes.append(
                f"samples came faster than stacks could be unwound, so {self._estimated / self._samples:.0%} "
                "of the stacks are estimated from others of the same thread; lower -F or raise -c"
            )
        return notes


def _key(entry: SampleEntry) -> tuple[int, int, int]:
    return entry.event, entry.thread, entry.first_ns


def _lacks_callers(share: Share) -> bool:
    return share.user is not None and share.user.cut is Cut.DROPPED
