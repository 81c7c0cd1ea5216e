"""Finds a blocked thread's frame pointer on x86-64, since /proc gives only the stack pointer.

A stack also has the remains of earlier calls. So a frame counts only if the instruction before its
return address provably calls the function in question.
"""

from collections.abc import Callable

from ebpmu.sampling.unwind.architectures import X86_64

Reader = Callable[[int, int], bytes]
"""It takes an address and a size, and returns fewer bytes where the memory cannot be read."""

_CALL, _CALL_THROUGH_GOT, _JUMP_THROUGH_GOT, _BND = b"\xe8", b"\xff\x15", b"\xff\x25", b"\xf2"
_CALL_BYTES, _STUB_BYTES, _FRAME_ALIGNMENT = 6, 11, 16


def find_frame_pointer(
    function: int, stack_pointer: int, stack: bytes, is_code: Callable[[int], bool], read: Reader
) -> int | None:
    """Returns the innermost frame of the function that starts at this address."""
    for offset in range(-stack_pointer % _FRAME_ALIGNMENT, len(stack) - 15, _FRAME_ALIGNMENT):
        returns_to = int.from_bytes(stack[offset + 8 : offset + 16], "little")
        if is_code(returns_to) and function in _callees(returns_to, read):
            return stack_pointer + offset
    return None


def _callees(returns_to: int, read: Reader) -> tuple[int, ...]:
    """Returns what the call leads to, and where that jumps if it is a stub in the PLT."""
    call = read(returns_to - _CALL_BYTES, _CALL_BYTES)
    target = returns_to + int.from_bytes(call[2:], "little", signed=True)
    if call.startswith(_CALL_THROUGH_GOT):
        return (int.from_bytes(read(target, 8), "little"),)
    if call[1:2] != _CALL:
        return ()
    stub = read(target, _STUB_BYTES)
    jump = stub.removeprefix(X86_64.landing_pad).removeprefix(_BND)
    if not jump.startswith(_JUMP_THROUGH_GOT):
        return (target,)
    after = target + len(stub) - len(jump) + 6
    slot = after + int.from_bytes(jump[2:6], "little", signed=True)
    return target, int.from_bytes(read(slot, 8), "little")
