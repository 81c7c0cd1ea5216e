"""The stacks of data accesses in sums, captures and reports, on given samples."""

import struct
from dataclasses import replace

from ebpmu.exporters.text.profile import profile_text
from ebpmu.features.sharing import accesses, pebs_ibs, storage
from ebpmu.features.sharing.accesses import AccessCount, CalledAccess
from ebpmu.features.sharing.data_source import STORE as STORE_BIT
from ebpmu.results.section import with_frames
from tests.unit.profiles import frame, profile_document
from tests.unit.sharing_profiles import HITM, LOAD, STORE, with_accesses


def with_stacks(*samples):
    """Each is the index of an access, a caller, and how many samples."""
    profile = with_accesses((0, 0, STORE, 100), (1, 8, LOAD, 60), (1, 8, LOAD | HITM, 40))
    section, total = profile.sections["sharing"], profile.sections["sharing"].new_sum()
    total.merge(section)
    for index, caller, number in samples:
        access = list(section.counts)[index]
        called = CalledAccess(access, (access.frame, frame(caller), frame("main")), None)
        total.add_stack(called, AccessCount(number, 1000 * number))
    return replace(profile, has_stacks=True, sections={"sharing": total.contents()})


def stacks_by_thread(profile):
    (line,) = profile_document(profile)["lines"]
    fields = ("callers", "samples", "weight", "cut_reason")
    return [
        [tuple(map(stack.get, fields)) for access in thread["accesses"] for stack in access["stacks"]]
        for thread in line["threads"]
    ]


def test_the_stacks_of_an_access_add_up_to_its_samples_though_some_are_missing():
    profile = with_stacks((0, "put", 70), (1, "get", 50), (2, "get", 50))
    assert stacks_by_thread(profile) == [
        [(["put", "main"], 70, 70_000, None), (["[cut]"], 30, 30_000, "dropped")],
        [(["get", "main"], 100, 100_000, None)],
    ]
    assert "70  bump ← put ← main\n" in profile_text(profile, 0, 100)


def test_a_part_keeps_the_stacks_of_accesses_that_an_earlier_part_has():
    section = with_stacks((0, "put", 70), (2, "get", -3)).sections["sharing"]
    for part in (section, section._replace(counts={})):
        assert storage.from_records(storage.to_records(part)) == part


def test_late_names_reach_the_callers():
    profile = with_stacks((0, "old", 60), (0, "new", 40), (1, "get", 100))
    section = with_frames(profile.sections["sharing"], {frame("old"): frame("new")})
    assert stacks_by_thread(replace(profile, sections={"sharing": section}))[0] == [
        (["new", "main"], 100, 100_000, None)
    ]


def test_past_the_limit_the_rarest_stacks_go_and_the_counts_stay(monkeypatch):
    monkeypatch.setattr(accesses, "MOST_STACKS", 10)
    profile = with_stacks((0, "hot", 50), *((0, f"cold{number}", 1) for number in range(50)))
    stacks = stacks_by_thread(profile)[0]
    assert len(stacks) <= 11 and stacks[0][:2] == (["hot", "main"], 50)
    assert sum(samples for _, samples, *_ in stacks) == 100


def test_a_callchain_does_not_hide_that_ibs_saw_a_store():
    head, raw, tail = bytes(48), bytes(40) + b"\x02" + bytes(15), struct.pack("QQ", 7, 0)
    sample = pebs_ibs.decode_sample(head + struct.pack("4Q", 3, 0, 0, 0) + raw + tail, has_callchain=True)
    assert (sample.cycles, sample.data_source) == (7, STORE_BIT)
