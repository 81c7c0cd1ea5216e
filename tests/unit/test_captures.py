import os
import random
import resource
import shlex
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from ebpmu.analysis.hotspots import ranked_functions
from ebpmu.capture import writing
from ebpmu.capture.old_cuts import with_inferred_reasons
from ebpmu.capture.packing import pack, unpack
from ebpmu.capture.reading import read_capture
from ebpmu.capture.records import PartReader, all_tables, checksum, part_records, run_records
from ebpmu.capture.schema import TABLES, signed, unsigned
from ebpmu.capture.writing import CaptureWriter
from ebpmu.errors import UnavailableError, UsageError
from ebpmu.model.counts import PRECISE, Sampling
from ebpmu.model.cuts import Cut
from ebpmu.model.features import FEATURES
from ebpmu.model.frames import Frame, InlinedCall, Module
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Bin
from ebpmu.results.profile_sum import ProfileSum
from ebpmu.results.resymbolize import resymbolized
from tests.support import ROOT, ebpmu
from tests.unit.profiles import EVENT, KERNEL, frame, profile_document, profile_of

VERSION_1 = ROOT / "tests/captures/version-1.ebpmu"


@pytest.fixture
def capture(tmp_path):
    return shutil.copy(VERSION_1, tmp_path / "copy")


def test_a_version_1_capture_opens_whole(capture):
    profile = read_capture(str(capture))
    (row,) = profile.counts.rows()
    assert (row.comm, row.pid, row.cpu_ns, row.switches) == ("split", 31485, 93_447_322, 299)
    assert profile.counts.totals == {"page-faults:u": 40_046, "cpu-clock:u": None}
    assert [tick.counts["page-faults:u"] for tick in profile.timeline] == [0, 38_877, 1169]
    heavy, light, *rest = ranked_functions(profile, "page-faults:u")
    assert (heavy.label, heavy.weight, light.label, light.weight) == ("heavy", 30_000, "light", 10_000)
    assert sum(each.weight for each in rest) == 46
    stack = [profile.frames[index] for index in max(profile.bins, key=lambda bin_: bin_.samples).stack]
    assert [(each.symbol, each.line) for each in stack[:3]] == [("heavy", 16), ("parse", 27), ("main", 42)]
    assert (stack[0].offset, stack[0].module.build_id[:8]) == (0x1195, "735dadf5")
    assert (profile.machine["architecture"], profile.is_complete) == ("x86_64", True)
    by_cpu = read_capture(str(capture), "cpu").counts.rows()
    assert {row.cpu: row.counts["page-faults:u"] for row in by_cpu} == {0: 31_690, 1: 8356}
    assert capture.read_bytes() == VERSION_1.read_bytes()


def test_the_table_of_features_names_the_tables_that_each_one_stores():
    assert all_tables().keys() - TABLES == {table for each in FEATURES.values() for table in each.tables}


@pytest.mark.parametrize("command", [(), ("pod", "install"), ("sh", "-c", "x" * 300, "\udcff")])
def test_the_command_is_kept_whatever_its_label_looks_like(command, tmp_path):
    with ExitStack() as resources:
        writer = CaptureWriter(str(tmp_path / "run"), False, resources)
        writer.begin(replace(profile_of(), target="pod install", command=command))
    assert read_capture(writer.path).command == command


@pytest.mark.parametrize(
    ("target", "is_command"),
    [
        *(
            (f"{word} 1", False)
            for word in ("PID", "TID", "CPU", "name", "user", "cgroup", "pod", "container")
        ),
        *((text, False) for text in ("the whole machine", "sh -c 'cut sh…", "ls a…", "a 'b", "a; b", "")),
        *((text, True) for text in ("./server", "sh -c 'a; b' ''", "username")),
    ],
)
def test_an_older_capture_has_its_command_only_if_the_label_is_whole(target, is_command):
    profile = replace(profile_of(), target=target)
    run, records = [row for row in run_records(profile) if row[0] != "command"], part_records(profile)
    records["checksums"] = [(checksum(run, records),)]
    assert shlex.join(PartReader(run).part(records).command) == (target if is_command else "")


def test_the_schema_is_documented():
    tables = all_tables()
    manual = (ROOT / "docs/captures.md").read_text()
    names = {*tables, *(column.split()[0] for columns in tables.values() for column in columns.split(", "))}
    assert [name for name in sorted(names) if f"`{name}`" not in manual] == []


def random_frame(rng):
    module = Module(
        rng.choice(["/bin/a", "/lib/\udcff\n", "[kernel]"]), rng.choice([None, "ab"]), rng.randrange(2)
    )
    symbol = rng.choice([None, "f", "g</script>", "λ"])
    address, offset = rng.choice([rng.getrandbits(64), rng.randrange(9)]), rng.choice([0, 7, 2**64 - 1])
    source = rng.choice([(None, None), ("a.c", rng.randrange(3))])
    calls = [InlinedCall("inner", "a.h", 3), InlinedCall("inner", None, None), InlinedCall("a.h", "a.c", 9)]
    inlined = tuple(rng.choices(calls, k=rng.choice([0, 0, 1, 3])))
    return Frame(address, module, offset, symbol, rng.randrange(4), *source, inlined)


def random_bins(rng, frames):
    return [
        Bin(
            rng.choice("ab"),
            rng.choice([1, 2**64 - 1]),
            tuple(rng.randrange(len(frames)) for _ in range(rng.randint(1, 5))),
            rng.choice([None, None, Cut.DEPTH, "of_a_later_release"]),
            rng.randint(1, 9),
            rng.getrandbits(62),
        )
        for _ in range(rng.randrange(30))
    ]


@pytest.mark.parametrize("seed", range(40))
def test_packing_keeps_everything_and_sums_do_not_depend_on_the_order(seed):
    rng = random.Random(seed)
    frames = [random_frame(rng) for _ in range(rng.randint(1, 12))]
    bins = random_bins(rng, frames)
    assert unpack(pack(frames, bins)) == (frames, bins)

    forwards, backwards = Histogram(), Histogram()
    forwards.merge(frames, bins)
    backwards.merge(frames[::-1], [])
    backwards.merge(frames, bins[::-1])
    assert (taken := forwards.take()) == backwards.take()
    assert sum(bin_.weight for bin_ in taken[1]) == sum(bin_.weight for bin_ in bins)
    serial = rng.getrandbits(64)
    assert -(2**63) <= signed(serial) < 2**63
    assert unsigned(signed(serial)) == serial


@pytest.mark.parametrize(
    ("depth", "precision", "reason"),
    [
        (1, "exact", Cut.UNRECORDED),
        (126, "exact", Cut.UNRECORDED),
        (127, "exact", Cut.DEPTH),
        (1, PRECISE, Cut.SKID),
        (124, PRECISE, Cut.DEPTH),
    ],
)
def test_an_older_capture_has_the_reasons_that_its_stacks_show(depth, precision, reason):
    profile = profile_of((["f"] * depth, 1, {"cut": Cut.UNRECORDED}), (["f"] * depth, 1))
    sampling = [Sampling(EVENT, None, "997 Hz", precision)]
    bins = with_inferred_reasons(profile.bins, profile.frames, sampling)
    assert [bin_.cut for bin_ in bins] == [reason, None]


def test_a_thread_with_very_many_stacks_keeps_them_all():
    frames = [frame(f"f{number}") for number in range(100)]
    bins = [Bin(EVENT, 1, (one, other, 0), None, 1, one) for other in range(100) for one in range(100)]
    assert unpack(pack(frames, bins)) == (frames, bins)


@pytest.mark.parametrize("repeats", [False, True])
def test_parts_are_worth_summing_only_if_their_stacks_repeat(tmp_path, monkeypatch, repeats):
    monkeypatch.setattr(writing, "_SLACK_BYTES", 30_000)
    rng, total = random.Random(1), ProfileSum(profile_of())
    with ExitStack() as resources:
        writer = CaptureWriter(str(tmp_path / "run"), False, resources)
        writer.begin(profile_of())
        for _ in range(30):
            rng.seed(1 if repeats else rng.random())
            part = profile_of(*((rng.choices("abcdefghij", k=12), 1) for _ in range(200)))
            writer.append(part)
            total.add(part)
        assert (total.stacks, writer.is_bloated(total.stacks)) == (200 if repeats else 6000, repeats)


def test_parts_add_up_to_the_whole_that_replaces_them(tmp_path):
    parts = [profile_of((["a", "main"], 3)), profile_of((["b", "main"], 5), (["a", "main"], 1))]
    total, path = ProfileSum(parts[0]), str(tmp_path / "a ?b#%20")
    with ExitStack() as resources:
        writer = CaptureWriter(path, False, resources)
        writer.begin(parts[0])
        writer.append(parts[1])
        total.add(parts[1])
        in_parts = read_capture(path)
        writer.replace(total.whole())
    assert (
        profile_document(in_parts) == profile_document(read_capture(path)) == profile_document(total.whole())
    )
    assert {each.label: each.samples for each in ranked_functions(in_parts, "page-faults")} == {
        "a": 4,
        "b": 5,
    }
    assert in_parts.counts.totals == {"page-faults": 90}


def test_a_return_address_gets_the_line_of_its_call():
    here, entry = frame("f", at=5), frame("entry", module=KERNEL)
    profile = profile_of(([here], 1), (["g", here], 2), ([entry, here], 4))

    def with_lines(frames, are_callers):
        return [
            each._replace(line=10 if is_caller else 11)
            for each, is_caller in zip(frames, are_callers, strict=True)
        ]

    named = resymbolized(profile, {here: here._replace(symbol="late")}, with_lines)
    outermost = {bin_.samples: named.frames[bin_.stack[-1]] for bin_ in named.bins}
    assert {samples: each.line for samples, each in outermost.items()} == {1: 11, 2: 10, 4: 11}
    assert {each.symbol for each in outermost.values()} == {"late"}


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def kill_within_a_transaction(path):
    if not (child := os.fork()):
        database = sqlite3.connect(path)
        database.execute("PRAGMA cache_size = 1")
        database.execute("UPDATE parts SET samples = randomblob(3000000)")
        os._exit(0)
    os.waitpid(child, 0)


def replaced_by(make):
    return lambda path: (path.unlink(), make(path))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("hello\n" * 99), "is not an ebpmu capture"),
        (lambda path: path.write_bytes(b"PERFILE2" + bytes(99)), "`perf report` reads it"),
        (replaced_by(lambda path: run_sql(path, "CREATE TABLE t (a)")), "is not an ebpmu capture"),
        (lambda path: os.truncate(path, 0), "is empty"),
        (lambda path: os.truncate(path, 10), "is truncated"),
        (lambda path: os.truncate(path, 5000), "is truncated: 5,000 of 13,312 bytes"),
        (lambda path: os.truncate(path, 13_311), "is truncated"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "is from a newer ebpmu: it has format 99"),
        (lambda path: run_sql(path, "UPDATE parts SET samples = substr(samples, 1, 99)"), "is damaged"),
        (lambda path: run_sql(path, "UPDATE threads SET comm = x'00'"), "is damaged"),
        (lambda path: run_sql(path, "DELETE FROM threads"), "is damaged"),
        (replaced_by(os.mkfifo), "not a regular file"),
        (os.unlink, "No such file"),
    ],
)
def test_each_kind_of_bad_file_has_its_message(capture, spoil, message):
    spoil(capture)
    assert message in ebpmu("report", capture, status=2).stderr


@pytest.mark.parametrize("is_summed", [False, True])
@pytest.mark.parametrize("knows_its_last", [False, True], ids=["as released", "today's"])
def test_a_deleted_part_is_noticed(tmp_path, is_summed, knows_its_last):
    part, path = replace(profile_of((["a"], 3)), is_complete=False), tmp_path / "run"
    parts = [replace(part, timeline=[part.timeline[0]._replace(end_seconds=end)]) for end in (1.0, 2.0, 3.0)]
    with ExitStack() as resources:
        writer = CaptureWriter(str(path), False, resources)
        writer.begin(parts[0])
        if is_summed:
            writer.replace(parts[0])
        for part in parts[1:]:
            writer.append(part)
    if not knows_its_last:
        run_sql(path, "DROP TABLE last_part")
    assert read_capture(str(path)).counts.seconds == 3 * part.counts.seconds

    def without(*indexes):
        copy, numbers = shutil.copy(path, tmp_path / "copy"), ",".join(str(at + is_summed) for at in indexes)
        for table in all_tables().keys() - {"run"}:
            run_sql(copy, f"DELETE FROM {table} WHERE part IN ({numbers})")
        return read_capture(str(copy))

    messages = {(0,): "first part is", (1,): "middle is", (0, 1): "first part is", (0, 1, 2): "parts are"}
    for indexes, message in (messages | ({(2,): "last part is"} if knows_its_last else {})).items():
        with pytest.raises(UsageError, match=f"is damaged: .*{message} missing"):
            without(*indexes)
    # Otherwise it is the very file that a run leaves if it is killed a second earlier.
    assert knows_its_last or not without(2).is_complete


def test_a_forced_capture_takes_no_harm_from_the_old_ones_journal(tmp_path):
    path = str(tmp_path / "run")
    with ExitStack() as resources:
        CaptureWriter(path, False, resources).begin(profile_of((["old"], 3)))
    kill_within_a_transaction(path)
    with ExitStack() as resources:
        CaptureWriter(path, True, resources).begin(new := profile_of((["new"], 5)))
    assert (read_capture(path).bins, os.listdir(tmp_path)) == (new.bins, ["run"])


def test_a_changed_byte_gives_the_same_result_or_a_message(capture):
    expected = profile_document(read_capture(str(capture)))
    rng, whole = random.Random(4), capture.read_bytes()
    filled = [at for at, byte in enumerate(whole) if byte]
    refusals = 0
    for at in rng.sample(filled, 600):
        capture.write_bytes(whole[:at] + bytes([rng.randrange(256)]) + whole[at + 1 :])
        try:
            profile = read_capture(str(capture))
        except UsageError:
            refusals += 1
        else:
            assert profile_document(profile) == expected
    assert refusals > 100


@pytest.mark.parametrize("fatal_bytes", [0, 1024, 4096])
def test_a_run_killed_within_its_first_transaction_is_explained(tmp_path, fatal_bytes):
    path = str(tmp_path / "run")
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (fatal_bytes, fatal_bytes))
            CaptureWriter(path, False, ExitStack()).begin(profile_of((["a"], 3)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    assert os.path.getsize(path) == fatal_bytes
    with pytest.raises(UsageError, match="killed before it saved anything"):
        read_capture(path)


def test_the_transaction_of_a_killed_run_is_undone(tmp_path):
    path, first = str(tmp_path / "run"), replace(profile_of((["a"], 3)), is_complete=False)
    with ExitStack() as resources:
        CaptureWriter(path, False, resources).begin(first)
    kill_within_a_transaction(path)
    assert os.path.getsize(path) > 1 << 20
    assert read_capture(path).bins == first.bins


@pytest.mark.parametrize("exists", [True, False])
def test_a_new_capture_that_is_swapped_for_a_link_is_not_written_through_it(tmp_path, monkeypatch, exists):
    path, other, create = tmp_path / "new.ebpmu", tmp_path / "other", writing.create_for_caller

    def create_and_swap(*arguments):
        descriptor = create(*arguments)
        path.rename(tmp_path / "aside")
        path.symlink_to(other)
        return descriptor

    if exists:
        other.touch()
    monkeypatch.setattr(writing, "create_for_caller", create_and_swap)
    with ExitStack() as resources, pytest.raises(UnavailableError, match="cannot save"):
        CaptureWriter(str(path), False, resources).begin(profile_of())
    assert (other.read_bytes() == b"") if exists else not other.exists()
