"""Holds BPF maps, programs and links as plain descriptors, so that all of them die with the process."""

import errno
import mmap
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import addressof, sizeof
from functools import partial

from ebpmu.errors import UnavailableError
from ebpmu.host import uapi
from ebpmu.host.descriptors import owned
from ebpmu.host.syscalls import address_of, bpf, filter_on, is_loading_denied, load_program, refusal

MapShape = tuple[int, int, int, int]
"""These are a map's type, the bytes of a key and of a value, and the number of entries."""

INDEX_BYTES = DESCRIPTOR_BYTES = 4
_BATCH_ENTRIES = 2048
_MORE_MEMORY = "free some memory, or raise the container's limit"
_LOG_BYTES = 1 << 20
_LOG_TAIL_LINES = 5


class ProgramRejectedError(UnavailableError):
    def __init__(self, name: str, log: str) -> None:
        tail = " | ".join(log.strip().splitlines()[-_LOG_TAIL_LINES:])
        super().__init__(
            f"the kernel rejects the BPF program {name}; "
            f"ebpmu needs Linux 5.10 or later with CONFIG_BPF_EVENTS. The verifier ends: {tail}"
        )


class Map:
    """Creates a map. `remedy` is the advice to give if the kernel has no room for it."""

    def __init__(self, resources: ExitStack, name: str, shape: MapShape, remedy: str | None = None) -> None:
        type_, self._key_bytes, self._value_bytes, self.entries = shape
        attr = uapi.bpf_attr_map_create(*shape, map_name=name.encode()[: uapi.BPF_OBJ_NAME_LEN - 1])
        attr.map_flags = uapi.BPF_F_MMAPABLE if type_ == uapi.BPF_MAP_TYPE_ARRAY else 0
        try:
            self.fd = owned(bpf(uapi.BPF_MAP_CREATE, attr), resources)
        except PermissionError:
            raise refusal("bpf") from None
        except OSError as error:
            if error.errno in (errno.ENOMEM, errno.E2BIG):
                raise UnavailableError(
                    f"the kernel has no room for the BPF map {name}, of {self.entries:,} entries "
                    f"of {self._value_bytes:,} bytes; {remedy or _MORE_MEMORY}"
                ) from None
            if filter_on("bpf"):
                raise refusal("bpf") from None
            if error.errno in (errno.ENOSYS, errno.EINVAL):
                raise UnavailableError("ebpmu needs Linux 5.10 or later with CONFIG_BPF_SYSCALL") from None
            raise

    def update(self, key: bytes, value: bytes) -> None:
        buffer = bytearray(key + value)
        attr = uapi.bpf_attr_map_elem(self.fd, key=address_of(buffer), value=address_of(buffer) + len(key))
        bpf(uapi.BPF_MAP_UPDATE_ELEM, attr)

    def lookup(self, key: bytes) -> bytes | None:
        buffer = bytearray(key + bytes(self._value_bytes))
        attr = uapi.bpf_attr_map_elem(self.fd, key=address_of(buffer), value=address_of(buffer) + len(key))
        try:
            bpf(uapi.BPF_MAP_LOOKUP_ELEM, attr)
        except FileNotFoundError:
            return None
        return bytes(buffer[len(key) :])

    def set_descriptor(self, index: int, descriptor: int) -> None:
        self.update(struct.pack("I", index), struct.pack("I", descriptor))

    def memory(self, resources: ExitStack) -> mmap.mmap:
        """Maps an array's values into our memory, which we then share with the kernel."""
        return resources.enter_context(mmap.mmap(self.fd, self._value_bytes * self.entries))

    def take_all(self, keep: bool = False) -> Iterator[tuple[memoryview, memoryview]]:
        """Empties a hash, or with `keep` reads it. Each batch of keys and values is valid until the next."""
        keys = bytearray(self._key_bytes * _BATCH_ENTRIES)
        values, cursor = bytearray(self._value_bytes * _BATCH_ENTRIES), bytearray(8)
        attr = uapi.bpf_attr_batch(map_fd=self.fd, keys=address_of(keys), values=address_of(values))
        attr.out_batch, more = address_of(cursor), True
        while more:
            attr.count = _BATCH_ENTRIES
            try:
                bpf(uapi.BPF_MAP_LOOKUP_BATCH if keep else uapi.BPF_MAP_LOOKUP_AND_DELETE_BATCH, attr)
            except FileNotFoundError:
                more = False
            taken, attr.in_batch = attr.count, attr.out_batch
            yield memoryview(keys)[: taken * self._key_bytes], memoryview(values)[: taken * self._value_bytes]


def array_map(resources: ExitStack, name: str, value_bytes: int, entries: int) -> Map:
    return Map(resources, name, (uapi.BPF_MAP_TYPE_ARRAY, INDEX_BYTES, value_bytes, entries))


class Program:
    def __init__(self, descriptor: int, resources: ExitStack) -> None:
        self.fd = owned(descriptor, resources)

    @classmethod
    def load(cls, name: str, type_: int, instructions: bytes, resources: ExitStack) -> "Program":
        attempt = partial(load_program, type_, instructions, prog_name=name.encode())
        try:
            return cls(attempt(), resources)
        except OSError as error:
            if is_loading_denied(error.errno):
                raise refusal("bpf") from None
            if error.errno == errno.EMFILE:
                raise
        log = bytearray(_LOG_BYTES)
        try:
            return cls(attempt(log_level=1, log_size=len(log), log_buf=address_of(log)), resources)
        except OSError:
            raise ProgramRejectedError(name, log.rstrip(b"\0").decode(errors="replace")) from None

    def attach(self, tracepoint: str, resources: ExitStack) -> None:
        name = bytearray(tracepoint.encode() + b"\0")
        attr = uapi.bpf_attr_raw_tracepoint(name=address_of(name), prog_fd=self.fd)
        try:
            owned(bpf(uapi.BPF_RAW_TRACEPOINT_OPEN, attr), resources)
        except FileNotFoundError:
            raise UnavailableError(
                f"this kernel has no tracepoint {tracepoint}; it needs CONFIG_BPF_EVENTS"
            ) from None

    def run(self, *arguments: int) -> None:
        self.run_on(None, *arguments)

    def run_on(self, cpu: int | None, *arguments: int) -> int | None:
        """Interrupts that CPU and returns the program's result, or None if the CPU is offline."""
        context = bytearray(struct.pack(f"{len(arguments)}Q", *arguments))
        attr = uapi.bpf_attr_test(prog_fd=self.fd, ctx_in=address_of(context), ctx_size_in=len(context))
        if cpu is not None:
            attr.flags, attr.cpu = uapi.BPF_F_TEST_RUN_ON_CPU, cpu
        try:
            bpf(uapi.BPF_PROG_TEST_RUN, attr)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return None
            raise
        return int(attr.retval)

    def skipped_runs(self) -> int:
        """Returns how often the kernel has skipped the program because it was already running on that CPU."""
        info = uapi.bpf_prog_info()
        bpf(uapi.BPF_OBJ_GET_INFO_BY_FD, uapi.bpf_attr_info(self.fd, sizeof(info), addressof(info)))
        return int(info.recursion_misses)
