"""The walk through a copy of a stack, libdw's rules against readelf's, and the estimates under a burst."""

import os
import random
import re
import signal
import socket
import struct
import subprocess
from collections import Counter
from contextlib import closing, suppress

import pytest

from ebpmu.model.cuts import Cut
from ebpmu.sampling.sample_tables import SampleEntry
from ebpmu.sampling.unwind.architectures import ARM64, HERE, X86_64
from ebpmu.sampling.unwind.copies import user_callchain
from ebpmu.sampling.unwind.estimates import Copy, Share, estimated
from ebpmu.sampling.unwind.libdw_child import LibdwChild
from ebpmu.sampling.unwind.rules import OUTERMOST, Rule
from ebpmu.sampling.unwind.tables import NotFetchedError, UnwindTables
from ebpmu.sampling.unwind.walk import StackCopy, UserStack, walk
from ebpmu.symbols.children.group import ChildGroup
from ebpmu.symbols.descriptors import locate, open_regular
from ebpmu.symbols.elf.binary import Binary
from tests.fuzz import unwind_rules

SP = 0x7000


def walked(architecture, rules, words, registers, callchain=(100,), is_full=False):
    values = [registers.get(number, 0) for number in range(33)]
    values[architecture.stack_pointer] = SP
    copy = StackCopy(values, struct.pack(f"{len(words)}Q", *words), is_full, callchain)
    return walk(architecture, lambda key: rules.get(key >> 1), copy)


def test_a_register_that_an_inner_frame_has_saved_gives_an_outer_frames_address():
    rules = {100: Rule(7, 16, -8, None, {3: -16}), 200: Rule(3, 8, -8), 300: OUTERMOST}
    assert walked(X86_64, rules, [SP + 32, 200, 0, 0, 300], {3: 1}) == ((100, 200, 300), None)


def test_a_frame_pointer_that_an_epilogue_has_popped_is_taken_from_its_register():
    rules = {100: Rule(7, 8, -8, -16), 200: X86_64.by_frame_pointer, 300: OUTERMOST}
    assert walked(X86_64, rules, [200, 0, 300], {6: SP + 8}) == ((100, 200, 300), None)


def test_arms_leaf_returns_by_its_link_register_and_signed_addresses_are_masked():
    rules = {100: ARM64.at_entry, 200: Rule(31, 32, -24, -32), 300: OUTERMOST}
    stack = walked(ARM64, rules, [0, 0x3F << 48 | 300, 0, 0], {30: 0x15 << 48 | 200})
    assert stack == ((100, 200, 300), None)


def test_on_arm_the_stack_pointer_after_generated_code_comes_from_the_next_frame_record():
    rules = {100: Cut.JIT_FRAME, 200: Rule(31, 32, -24, -32), 300: OUTERMOST}
    words = [SP + 48, 200, 9, 9, 9, 9, 0, 300, 0, 0]
    assert walked(ARM64, rules, words, {29: SP}) == ((100, 200, 300), None)


@pytest.mark.parametrize(("architecture", "pc_word", "sp_word"), [(X86_64, 21, 20), (ARM64, 71, 70)])
def test_the_kernels_signal_frame_leads_to_the_interrupted_instruction(architecture, pc_word, sp_word):
    words = [0] * 80
    words[pc_word], words[sp_word] = 200, SP + 8 * 78
    assert walked(architecture, {100: architecture.after_signal, 200: OUTERMOST}, words, {}) == (
        (100, 201),
        None,
    )


@pytest.mark.parametrize("reason", [Cut.JVM_FRAME, Cut.NO_UNWIND_INFO])
@pytest.mark.parametrize("frame_pointer", [0, SP + 3, SP, SP + 4096])
def test_junk_in_the_frame_pointer_cuts_the_stack_and_blames_the_code(reason, frame_pointer):
    assert walked(X86_64, {100: reason}, [0, 555], {6: frame_pointer}, is_full=True) == ((100,), reason)


def test_a_stack_that_passes_an_unreadable_file_is_not_whole():
    rules = {100: Cut.UNREADABLE_CODE, 200: OUTERMOST}
    assert walked(X86_64, rules, [0, 200], {6: SP}) == ((100, 200), Cut.UNREADABLE_CODE)


def test_any_rules_on_any_stack_end_in_a_result():
    chance = random.Random(12)
    for _ in range(400):
        unwind_rules.check(chance.randbytes(chance.randrange(1, 300)))


@pytest.fixture
def libc():
    path = re.search(r"/\S+/libc\.so\.6", subprocess.check_output(["ldd", "/bin/sh"], text=True))[0]
    binary = Binary(path.encode(), open_regular(locate(path)))
    binary.load()
    return binary


def fetched(tables, binary, addresses):
    for address in addresses:
        with suppress(NotFetchedError):
            tables.rule(binary, address, False)
    tables.fetch()
    return [tables.rule(binary, address, False) for address in addresses]


@pytest.mark.needs("binutils")
def test_every_row_of_the_c_library_is_readelfs_in_whatever_order_it_is_asked_for(libc):
    command = ["readelf", "--debug-dump=frames-interp", "--debug-dump=no-follow-links", libc.module.path]
    tables = [each for each in subprocess.check_output(command, text=True).split("\n\n") if " FDE " in each]
    rows = re.findall(r"(?m)^(\w{16}) (rsp|rbp|sp|x29)\+(\d+) ", "\n".join(tables))
    numbers = {"rsp": 7, "rbp": 6, "sp": 31, "x29": 29}
    expected = {int(address, 16): (numbers[register], int(offset)) for address, register, offset in rows}
    addresses = random.Random(12).sample(list(expected), len(expected))
    with closing(LibdwChild(HERE)) as child:
        ours = UnwindTables(HERE, child)
        fetched(ours, libc, addresses[::2])
        found = dict(zip(addresses, fetched(ours, libc, addresses), strict=True))
    assert len(found) > 10_000
    assert [
        address for address, rule in found.items() if rule is not OUTERMOST and rule[:2] != expected[address]
    ] == []


@pytest.mark.needs("libdw")
def test_a_file_that_ends_the_child_loses_only_its_own_rules(libc, monkeypatch):
    children, start = [], ChildGroup.start
    monkeypatch.setattr(ChildGroup, "start", lambda *a, **k: children.append(start(*a, **k)) or children[-1])
    other = Binary(b"/other.so", libc.file)
    other.load()
    with closing(LibdwChild(HERE)) as child:
        tables = UnwindTables(HERE, child)
        with monkeypatch.context() as patched:
            # A child that had died before the question would only be started again.
            patched.setattr(socket, "send_fds", lambda *_: os.kill(children[0].pid, signal.SIGKILL))
            assert fetched(tables, other, [libc.entry]) == [Cut.BAD_UNWIND_INFO]
        assert isinstance(fetched(tables, libc, [libc.entry])[0], Rule)
    assert list(tables.problems) == ["/other.so"] and all(each.poll() is not None for each in children)


def share(instruction, period=0, weight=1, samples=1):
    entry = SampleEntry(0, 1, (instruction,), False, samples, weight, 0, 0, (0,), period)
    return Share(entry, False, UserStack((instruction,), Cut.DROPPED), samples, weight)


def copy_of(instruction, caller, period):
    return Copy(share(instruction, period), UserStack((caller,), None))


def function_of(share):
    return share.addresses[-1] // 1000


def test_estimates_keep_the_sums_and_are_right_on_average_while_the_period_changes():
    chance, truth, found = random.Random(12), Counter(), Counter()
    for _ in range(150):
        copied, passed_over = [], []
        for caller, period in ((1, 1), (2, 4), (3, 16)):
            for _ in range(160):
                instruction = chance.choice([7, chance.randrange(100, 200)])
                is_picked = chance.randrange(period) == 0
                truth[caller, instruction == 7] += 3
                if is_picked:
                    copied.append(copy_of(instruction, caller, period))
                    found[caller, instruction == 7] += 3
                else:
                    passed_over.append(share(instruction, weight=3))
        estimates = list(estimated(passed_over, copied, function_of))
        assert sum(each.samples for each in estimates) == len(passed_over)
        assert sum(each.weight for each in estimates) == 3 * len(passed_over)
        for each in estimates:
            found[each.user.addresses[1], each.user.addresses[0] == 7] += each.weight
    assert found == pytest.approx(truth, rel=0.08)


def test_samples_with_nothing_to_stand_for_them_stay_cut():
    passed_over, copies = [share(7)], [copy_of(7, 2, period=1), copy_of(1007, 2, period=4)]
    assert list(estimated(passed_over, copies, function_of)) == passed_over


def test_an_estimate_moves_no_sample_to_another_instruction_and_no_caller_to_another_function():
    chance = random.Random(12)
    for _ in range(200):
        addresses = chance.sample(range(4000), 30)
        passed_over = [share(at, 0, chance.randrange(10**6), chance.randint(1, 99)) for at in addresses[:20]]
        copies = [copy_of(at, at // 1000, 2 << chance.randrange(5)) for at in chance.choices(addresses, k=9)]
        samples, weights = Counter(), Counter()
        for each in estimated(passed_over, copies, function_of):
            instruction, *callers = each.addresses
            assert callers == ([] if each.user.cut else [instruction // 1000])
            samples[instruction] += each.samples
            weights[instruction] += each.weight
        assert samples == {each.addresses[0]: each.samples for each in passed_over}
        assert weights == {each.addresses[0]: each.weight for each in passed_over}


def test_junk_that_looks_like_a_kernel_address_is_not_skipped():
    kernel, junk = 0xFFFFFFFF81000000, 0xC3C0000000000000
    entry = SampleEntry(0, 1, (kernel, 0x1000, junk, 0x2000), False, 1, 1, 0, 0)
    assert user_callchain(entry, interrupts_late=False) == [0x1000, junk, 0x2000]
