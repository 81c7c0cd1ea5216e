/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The build writes abi.py from the types below, those inside them, and these headers' decimal #defines. */
#include "compat.h"
#include "counting.h"
#include "off_cpu_records.h"
#include "process_records.h"
#include "python_records.h"
#include "sampling.h"
#include "tracepoint_records.h"
#include "waits.h"

struct counting_settings counting_settings;
struct sampling_settings sampling_settings;
struct stop_at_exec_settings stop_at_exec_settings;
struct control control;
struct task task;
struct target_key target_key;
struct cpu_state cpu_state;
struct fast_slot fast_slot;
struct cache_entry cache_entry;
struct sampler sampler;
struct sample_table sample_table;
struct sample_entry sample_entry;
struct trap trap;
struct perf_branch_entry perf_branch_entry;
struct python_walk python_walk;
struct arguments_record arguments_record;
struct off_cpu_task off_cpu_task;
struct off_cpu_control off_cpu_control;
struct off_cpu_cpu off_cpu_cpu;
struct off_cpu_sample off_cpu_sample;
enum off_cpu_state off_cpu_state;
enum process_record_kind process_record_kind;
struct tracepoint_settings tracepoint_settings;
struct system_call_slots system_call_slots;
struct hit_key hit_key;
struct hits hits;
struct tracepoint_cpu tracepoint_cpu;
struct waits_settings waits_settings;
struct waits_control waits_control;
struct run_queue run_queue;
struct wait_key wait_key;
struct delay_key delay_key;
struct delay delay;
enum departure departure;
enum wait_loss wait_loss;
enum granularity granularity;
enum read_kind read_kind;
enum flush flush;
enum loss loss;
