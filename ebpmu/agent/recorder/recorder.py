"""Packs each interval into the open capture, and decides when to close it."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from ebpmu.agent.recorder.capture_file import CaptureFile
from ebpmu.agent.recorder.disk_thread import DiskThread, Progress, Write
from ebpmu.agent.recorder.folder import HistoryFolder
from ebpmu.agent.recorder.retention import SHARES, Retention
from ebpmu.capture.history.files import LONGEST_CAPTURE_SECONDS
from ebpmu.capture.intervals.recording import RecordingFacts
from ebpmu.capture.intervals.rows import IntervalPacker
from ebpmu.model.counts import ThreadUsage
from ebpmu.model.losses import Loss, plain_losses
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile, Tick
from ebpmu.results.profile_sum import ProfileSum
from ebpmu.results.row import Layout
from ebpmu.results.series import one_row

# These bound the memory of an open capture, and the time to read a minute of it.
MOST_STACKS, MOST_NEW_TASKS, MOST_BYTES = 30_000, 30_000, 4 << 20
_CLOCK_STEP_SECONDS = 1
_BYTES_A_STACK, _BYTES_A_WRITE = 1000, 2000
_Save = Callable[[Profile], None]


class _OpenCapture:
    def __init__(self, folder: HistoryFolder, first: Counts, facts: RecordingFacts) -> None:
        self.start = first.time - timedelta(seconds=first.seconds)
        self.file, self.packer = CaptureFile(folder, self.start, facts), IntervalPacker()
        self.samples: ProfileSum | None = None
        self.seconds, self.bytes, self.first_tasks = 0.0, 0, 0


class Recorder:
    """Takes the folder at once, and holds it until `close`."""

    def __init__(
        self, path: str, retention: Retention, interval_seconds: float, tell: Callable[[str], None]
    ) -> None:
        self._folder, self._retention = HistoryFolder(path, retention), retention
        self._facts = RecordingFacts(os.urandom(8).hex(), interval_seconds)
        self._disk = DiskThread(self._folder, tell)
        self._open: _OpenCapture | None = None
        self._number = 0
        self._earlier_threads: dict[int, ThreadUsage] = {}
        self.finish_samples: Callable[[Profile, _Save], None] = lambda whole, save: save(whole)
        """It adds what is looked up only once for a capture, such as source lines, in any thread."""
        self.wait_for_samples: Callable[[], object] = lambda: None

    @property
    def progress(self) -> Progress:
        return self._disk.progress

    def add(self, part: Profile) -> None:
        """Records one interval. Its timeline is ignored, and all its samples are in one step."""
        counts = part.counts
        if self._open and (self._open.file.is_abandoned or self._has_clock_stepped(self._open, counts)):
            self._close_capture()
        is_first = self._open is None
        capture = self._open = self._open or _OpenCapture(
            self._folder, counts, self._facts._replace(first_interval=self._number)
        )
        part = self._with_sampled_threads(part) if part.sampling else part
        interval = capture.packer.pack(self._number, part.counts)
        self._number += 1
        capture.seconds += counts.seconds
        samples = _samples_of(part, capture.seconds) if is_first or part.sampling else None
        if samples and part.sampling:
            if capture.samples:
                capture.samples.add(samples)
            else:
                capture.samples = ProfileSum(samples, is_bounded=False)
        if samples and is_first:
            capture.first_tasks, write = (
                len(capture.packer.tasks),
                partial(capture.file.begin, interval, samples),
            )
        else:
            write = partial(capture.file.append, interval, samples)
        size = sum(len(each) for each in interval if isinstance(each, bytes))
        capture.bytes += size
        self._disk.add(Write(capture.file, write, size + _BYTES_A_WRITE + _BYTES_A_STACK * len(part.bins), 1))
        if self._is_full(capture):
            self._close_capture()

    @staticmethod
    def _has_clock_stepped(capture: _OpenCapture, counts: Counts) -> bool:
        """Tells whether the clock has been set, or the machine has been asleep."""
        elapsed = (counts.time - capture.start).total_seconds()
        return abs(elapsed - capture.seconds - counts.seconds) > _CLOCK_STEP_SECONDS

    def _is_full(self, capture: _OpenCapture) -> bool:
        seconds = min(LONGEST_CAPTURE_SECONDS, self._retention.seconds / SHARES)
        return (
            capture.seconds >= seconds - self._facts.interval_seconds / 2
            or capture.file.bytes >= self._retention.bytes / SHARES
            or capture.bytes >= min(MOST_BYTES, self._retention.bytes / SHARES)
            or len(capture.packer.tasks) - capture.first_tasks >= MOST_NEW_TASKS
            or (capture.samples is not None and capture.samples.stacks >= MOST_STACKS)
        )

    def _with_sampled_threads(self, part: Profile) -> Profile:
        """Names the threads whose last samples have come an interval after their counts."""
        counts, earlier = part.counts, self._earlier_threads
        present = self._earlier_threads = {each.thread: each for each in counts.threads}
        late = {each.thread for each in part.bins} - present.keys()
        threads = [
            earlier[serial]._replace(usage=counts.schema.empty, waits=()) for serial in late & earlier.keys()
        ]
        bins = [each for each in part.bins if each.thread in present or each.thread in earlier]
        lost = Counter(counts.lost)
        lost[Loss.UNOWNED_SAMPLES] += sum(each.samples for each in part.bins) - sum(
            each.samples for each in bins
        )
        return replace(
            part, counts=replace(counts, threads=counts.threads + threads, lost=plain_losses(lost)), bins=bins
        )

    def _close_capture(self) -> None:
        capture, self._open = self._open, None
        if capture and capture.samples and not capture.file.is_abandoned:
            self.finish_samples(capture.samples.whole(), partial(self._save_sum, capture.file))

    def _save_sum(self, file: CaptureFile, whole: Profile) -> None:
        self._disk.add(Write(file, partial(file.sum_samples, whole), 0, 0))

    def close(self) -> None:
        try:
            self._close_capture()
            self.wait_for_samples()
        finally:
            self._disk.finish()
            self._folder.close()


def _samples_of(part: Profile, end_seconds: float) -> Profile:
    """Returns a part without its counts, which the table `intervals` holds in far less room."""
    own = part.counts
    layout = own.schema.layout
    # The exporter lists unavailable events for its alerts. In a history's tables they would be in the way.
    sampled = {each.event for each in part.sampling if each.reason is None}
    columns = (each for each in layout.counted if each.event.available or each.event.name in sampled)
    schema = replace(own.schema, layout=Layout(columns))
    counts = Counts(own.time, own.seconds, {}, schema, [], {}, {})
    bins = [each._replace(steps=one_row(0, (each.samples, each.weight))) for each in part.bins]
    return replace(part, counts=counts, timeline=[Tick(end_seconds, own.seconds, 0, {})], bins=bins)
