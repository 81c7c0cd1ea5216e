/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Numbers the words of struct pt_regs, with which struct bpf_perf_event_data begins too. */
#pragma once

enum { X86_ORIG_AX = 15, X86_IP, X86_SP = 19 };
enum { ARM_SP = 31, ARM_PC, ARM_PSTATE, ARM_SYSCALLNO = 35 };
