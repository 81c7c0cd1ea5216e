"""Loads the object that was compiled when the package was built."""

import ctypes
import errno
import os
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

from ebpmu.bpf.load_request import LoaderMissingError, LoadRequest
from ebpmu.bpf.objects import Program, ProgramRejectedError
from ebpmu.errors import shortage_behind
from ebpmu.host import uapi
from ebpmu.host.limits import require_descriptors
from ebpmu.host.packages import LIBBPF, install_hint
from ebpmu.host.syscalls import address_of, is_loading_denied, refusal

_LOG_BYTES = 1 << 16
_PROBE_DESCRIPTORS = 8
_SIGNATURES = {
    "libbpf_set_print": (c_void_p, [c_void_p]),
    "bpf_object__open_file": (c_void_p, [c_char_p, c_void_p]),
    "bpf_object__load": (c_int, [c_void_p]),
    "bpf_object__close": (None, [c_void_p]),
    "bpf_object__find_map_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_object__next_program": (c_void_p, [c_void_p, c_void_p]),
    "bpf_map__reuse_fd": (c_int, [c_void_p, c_int]),
    "bpf_map__set_initial_value": (c_int, [c_void_p, c_char_p, c_size_t]),
    "bpf_program__name": (c_char_p, [c_void_p]),
    "bpf_program__set_autoload": (c_int, [c_void_p, c_bool]),
    "bpf_program__set_log_buf": (c_int, [c_void_p, c_void_p, c_size_t]),
    "bpf_program__insns": (c_void_p, [c_void_p]),
    "bpf_program__insn_cnt": (c_size_t, [c_void_p]),
    "bpf_program__fd": (c_int, [c_void_p]),
}


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError as error:
        if shortage_behind(error):
            raise
        raise LoaderMissingError(f"libbpf.so.1 was not found; {install_hint(LIBBPF)}") from None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.libbpf_set_print(None)
    return library


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"libbpf: {os.strerror(-result)}")


def load_programs(request: LoadRequest, resources: ExitStack) -> dict[str, Program]:
    libbpf = _library()
    path = request.source.with_suffix(".o")
    if not path.exists():
        raise LoaderMissingError(f"{path.name} has not been built; run `pip install .` in the source folder")
    # libbpf takes a feature probe that finds no descriptor for a missing feature, and blames the program.
    require_descriptors(len(request.maps) + 2 * len(request.programs) + _PROBE_DESCRIPTORS)
    loaded = libbpf.bpf_object__open_file(bytes(path), None)
    if not loaded:
        _check(-ctypes.get_errno())
    try:
        settings = bytearray(request.settings_struct.SIZE)
        for name, value in request.settings.items():
            getattr(request.settings_struct, name).write(settings, value)
        read_only_data = libbpf.bpf_object__find_map_by_name(loaded, b".rodata")
        _check(libbpf.bpf_map__set_initial_value(read_only_data, bytes(settings), len(settings)))
        for name, map_ in request.maps.items():
            placeholder = libbpf.bpf_object__find_map_by_name(loaded, f"{name}_map".encode())
            _check(libbpf.bpf_map__reuse_fd(placeholder, map_.fd))

        log = bytearray(_LOG_BYTES)
        programs, program = {}, None
        while program := libbpf.bpf_object__next_program(loaded, program):
            name = libbpf.bpf_program__name(program).decode()
            programs[name] = program
            libbpf.bpf_program__set_autoload(program, name in request.programs)
            libbpf.bpf_program__set_log_buf(program, address_of(log), len(log))
        result = libbpf.bpf_object__load(loaded)
        if is_loading_denied(-result):
            raise refusal("bpf")
        if result < 0 and -result not in (errno.EMFILE, errno.ENOMEM):
            text = log.partition(b"\0")[0].decode(errors="replace")
            raise ProgramRejectedError(path.name, text or os.strerror(-result))
        _check(result)
        taken = dict[str, Program]()
        for name in request.programs:
            if name in request.copies:
                # Loading has put the maps' descriptors into the instructions.
                size = libbpf.bpf_program__insn_cnt(programs[name]) * ctypes.sizeof(uapi.bpf_insn)
                instructions = ctypes.string_at(libbpf.bpf_program__insns(programs[name]), size)
                taken |= request.load_copies(name, instructions, resources)
            else:
                taken[name] = Program(os.dup(libbpf.bpf_program__fd(programs[name])), resources)
        return taken
    finally:
        libbpf.bpf_object__close(loaded)
