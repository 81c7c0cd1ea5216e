/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads the frames of a CPython thread, which lie on the heap and so are not in the copy of the stack. */
#include "python_records.h"

DECLARE_MAP(python_processes);
DECLARE_MAP(python_parents);
DECLARE_MAP(python_walks);
DECLARE_MAP(python_sent);
DECLARE_MAP(python_codes);

/* The verifier checks a global function once, and an inlined one anew in each round. BCC inlines them all. */
#ifdef EBPMU_BCC
#define LOOP_BODY INLINE
#define MOST_PYTHON_WORDS 128
#define MOST_PYTHON_THREADS 128
#else
#define LOOP_BODY __attribute__((noinline))
#define MOST_PYTHON_WORDS PYTHON_WORDS
#define MOST_PYTHON_THREADS PYTHON_THREADS
#endif

#define FRAME_OWNED_BY_CSTACK 3 /* from 3.14 it is called FRAME_OWNED_BY_INTERPRETER */
#define STACKREF_TAG_BITS 3ULL
#define CHECKED_WORDS 8

#define PYTHON_FIELD(walk, type, name) (*(type *)((walk)->fields + (walk)->python.name))
/* The compiler must not drop the mask, which is all that the verifier knows of the value. */
#define MASKED(value, mask) \
	({ \
		u64 masked = (value); \
		OPAQUE(masked); \
		masked &= (mask); \
		OPAQUE(masked); \
		masked; \
	})

/* This and other helpers do without branches, each of which adds to the verifier's work in every round of a loop. */
INLINE u64 if_negative(s64 tested, u64 value)
{
	tested >>= 63;
	OPAQUE(tested);
	return tested & value;
}

INLINE u64 at_most(u64 value, u64 most)
{
	return most + if_negative(value - most, value - most);
}

INLINE struct python_walk *python_walk(void)
{
	u32 zero = 0;

	return k_bpf_map_lookup_elem(MAP(python_walks), &zero);
}

/* Returns 0 if the address cannot be read. */
INLINE u64 user_word(u64 address)
{
	u64 word;

	k_bpf_probe_read_user(&word, sizeof(word), address);
	return word;
}

/* The main interpreter is a part of _PyRuntime. No other memory points into itself at just that place. */
INLINE int is_python_runtime(const struct python_interpreter *python, u64 main_interpreter)
{
	return main_interpreter - python->runtime < python->runtime_bytes;
}

/* A process that has just been forked is not yet in the map, but has its interpreter where its parent has. */
INLINE u64 find_python_parent(void)
{
	for (u32 i = 0; i < PYTHON_PARENTS; i++) {
		u32 index = i, ids[2];
		struct python_interpreter *python = k_bpf_map_lookup_elem(MAP(python_parents), &index);

		if (!python || !python->runtime)
			break;
		/* A program that is not position-independent has the same address in every PID namespace. */
		if (python->namespace_inode &&
		    k_bpf_get_ns_current_pid_tgid(python->namespace_device, python->namespace_inode, ids, sizeof(ids)))
			continue;
		if (is_python_runtime(python, user_word(python->runtime + python->runtime_interpreters + 8)))
			return i + 1;
	}
	return 0;
}

/* Returns whether the thread state is running any Python code. */
INLINE int find_innermost_frame(struct python_walk *walk, u64 state)
{
	struct python_interpreter *python = &walk->python;
	u64 holder = python->thread_cframe ? user_word(state + python->thread_cframe) : state;

	walk->cframe = holder;
	walk->frame = user_word(holder + python->thread_frame);
	walk->base_frame = python->thread_base_frame ? user_word(state + python->thread_base_frame) : 0;
	return walk->frame != walk->base_frame;
}

/* Takes one step through the interpreters and their threads. Returns 0 at the thread's state, or at the end. */
LOOP_BODY int next_python_thread(void)
{
	struct python_walk *walk = python_walk();
	u64 id;

	if (!walk)
		return 0;
	if (!walk->state) {
		walk->interpreter = user_word(walk->interpreter + walk->python.interpreter_next);
		if (!walk->interpreter)
			return 0;
		walk->state = user_word(walk->interpreter + walk->python.interpreter_threads);
		return 1;
	}
	id = user_word(walk->state + walk->python.thread_id);
	/* In 3.11 the state of a thread that has yet to start has its creator's id, but no frame. */
	if (id == walk->tid && find_innermost_frame(walk, walk->state))
		return 0;
	if (id && id <= walk->tid) {
		walk->older_state = walk->state;
		walk->older_states++;
	}
	walk->state = user_word(walk->state + walk->python.thread_next);
	return 1;
}

/* Sets walk->frame and returns the first word, or returns 0 if the current thread runs no Python code. */
INLINE u64 find_python_thread(struct python_walk *walk, const struct task *task, struct python_cached_thread *cached)
{
	struct python_interpreter *python = &walk->python;
	u64 interpreters[2], first_word = (u64)python->build << PYTHON_BUILD_SHIFT;
	u32 ids[2];

	k_bpf_probe_read_user(interpreters, sizeof(interpreters), python->runtime + python->runtime_interpreters);
	if (!is_python_runtime(python, interpreters[1]))
		return 0;
	if (k_bpf_get_ns_current_pid_tgid(python->namespace_device, python->namespace_inode, ids, sizeof(ids)))
		ids[0] = task->tid;
	walk->tid = ids[0];
	/* A thread has a state in each interpreter that it has entered, so then the search is made each time. */
	if (cached->state && interpreters[0] == interpreters[1] &&
	    user_word(cached->state + python->thread_id) == walk->tid && find_innermost_frame(walk, cached->state))
		return first_word;

	walk->interpreter = interpreters[0];
	walk->state = user_word(walk->interpreter + python->interpreter_threads);
	walk->older_states = cached->state = 0;
#pragma nounroll
	for (u64 i = 0; next_python_thread(); i++)
		if (i == MOST_PYTHON_THREADS)
			return 0;
	if (FRESH(walk->state)) {
		if (walk->interpreter != interpreters[1])
			return first_word | PYTHON_SUBINTERPRETER;
		cached->state = walk->state;
		return first_word;
	}
	/* A forked child has its parent's id until it calls PyOS_AfterFork_Child, and before 3.11.2 for good. */
	if (task->tid == task->pid && walk->older_states == 1 && find_innermost_frame(walk, walk->older_state))
		return first_word | PYTHON_GUESSED;
	return 0;
}

/* Only an instance of a subclass of str is not compact. It counts as empty. */
INLINE void find_string(const struct python_interpreter *python, u64 object, struct python_content *content)
{
	u64 length_hash_state[3], state;

	k_bpf_probe_read_user(length_hash_state, sizeof(length_hash_state), object + python->string_length);
	state = length_hash_state[2] >> (python->string_kind_shift & 31);
	content->kind = state & 7;
	content->bytes = length_hash_state[0] * content->kind * (state >> 3 & 1);
	content->address =
		object + python->string_data - (state >> 4 & 1) * (python->string_data - python->string_ascii_data);
}

INLINE u64 mixed(u64 key, u64 word)
{
	key = (key ^ word) * HASH_MULTIPLIER;
	return key ^ key >> 32;
}

/* New code often gets all the addresses of code that was just freed, so the end of each content counts too. */
INLINE u64 mixed_content(u64 key, struct python_walk *walk, const struct python_content *content)
{
	u64 *end = (u64 *)walk->contents, bytes = at_most(content->bytes, CHECKED_WORDS * 8);

	__builtin_memset(end, 0, CHECKED_WORDS * 8);
	k_bpf_probe_read_user(end, MASKED(bytes, 127), content->address + content->bytes - bytes);
#pragma unroll
	for (u32 i = 0; i < CHECKED_WORDS; i++)
		key = mixed(key, end[i]);
	return mixed(mixed(key, content->address), content->bytes);
}

/* Returns the bytes that were copied. */
INLINE u64 copy_content(u8 *to, const struct python_content *content, u64 most)
{
	u64 bytes = MASKED(at_most(content->bytes, most), most);

	return bytes - if_negative(k_bpf_probe_read_user(to, bytes, content->address), bytes);
}

/* The process may have ended, or freed the code, by the time that anyone else could read it. */
INLINE long send_python_code(struct python_walk *walk)
{
	struct python_code *code = &walk->code;
	u64 used;

	code->name_kind = walk->name.kind;
	code->file_kind = walk->file.kind;
	code->name_bytes = copy_content(walk->contents, &walk->name, PYTHON_NAME_BYTES);
	FENCE();
	used = MASKED(code->name_bytes, PYTHON_NAME_BYTES);
	code->file_bytes = copy_content(walk->contents + used, &walk->file, PYTHON_FILE_BYTES);
	FENCE();
	used += MASKED(code->file_bytes, PYTHON_FILE_BYTES);
	code->lines_bytes = copy_content(walk->contents + used, &walk->lines, PYTHON_LINES_BYTES);
	FENCE();
	used += MASKED(code->lines_bytes, PYTHON_LINES_BYTES);
	return k_bpf_ringbuf_output(MAP(python_codes), code, sizeof(*code) + used, BPF_RB_NO_WAKEUP);
}

/* Finds the contents of the code object that is in walk->fields, and returns its key. */
INLINE u64 read_python_code(struct python_walk *walk)
{
	u64 file = PYTHON_FIELD(walk, u64, code_file), key;

	if (file != walk->file_object) {
		walk->file_object = file;
		find_string(&walk->python, file, &walk->file);
		walk->file_key = mixed_content(0, walk, &walk->file);
	}
	FENCE();
	find_string(&walk->python, PYTHON_FIELD(walk, u64, code_name), &walk->name);
	walk->lines.address = PYTHON_FIELD(walk, u64, code_lines) + walk->python.bytes_data;
	walk->lines.bytes = user_word(PYTHON_FIELD(walk, u64, code_lines) + walk->python.object_size);
	walk->code.first_line = PYTHON_FIELD(walk, u32, code_first_line);
	key = mixed(walk->file_key, walk->code.first_line);
	return mixed_content(mixed_content(key, walk, &walk->name), walk, &walk->lines) >> PYTHON_KEY_SHIFT;
}

/* Returns the two latest keys with this one's hash whose code has been sent. */
INLINE u64 *sent_keys(u64 key)
{
	u32 pair = key % PYTHON_SENT_PAIRS;

	return k_bpf_map_lookup_elem(MAP(python_sent), &pair);
}

/* Returns the key of the code object that is in walk->fields, and sends the code unless that has been done. */
INLINE u64 python_code_key(struct python_walk *walk, u64 address)
{
	/* Reads are the cost. co_version tells a code object from its successors; without it, only one sample can. */
	u64 version = if_negative(-(s64)walk->python.code_version, PYTHON_FIELD(walk, u32, code_version));
	u64 identity = mixed(mixed(mixed(walk->program, address), version), if_negative(version - 1, walk->samples));
	struct python_cached_code *cached = walk->codes + MASKED(mixed(0, address), PYTHON_CACHED_CODES - 1);
	u64 *sent = sent_keys(cached->key);

	if (cached->identity == identity && sent && (sent[0] == cached->key || sent[1] == cached->key))
		return cached->key;
	cached->identity = identity;
	cached->key = walk->code.key = read_python_code(walk);
	/* Memory that could not be read this time may be there the next. */
	cached->identity += if_negative((walk->name.bytes - 1) | (walk->file.bytes - 1) | (walk->lines.bytes - 1), 1);
	sent = sent_keys(walk->code.key);
	if (sent && sent[0] != walk->code.key && sent[1] != walk->code.key && !send_python_code(walk)) {
		sent[1] = sent[0];
		sent[0] = walk->code.key;
	}
	return walk->code.key;
}

/* Sets walk->word, and moves on to the caller. Returns 0 if what lies at walk->frame is no frame. */
LOOP_BODY int next_python_frame(void)
{
	struct python_walk *walk = python_walk();
	u64 code, instruction, bytecode, copy;

	if (!walk || k_bpf_probe_read_user(walk->fields, walk->python.frame_bytes, walk->frame))
		return 0;
	walk->frame = PYTHON_FIELD(walk, u64, frame_previous);
	if (walk->python.has_entry_frames && PYTHON_FIELD(walk, u8, frame_entry) >= FRAME_OWNED_BY_CSTACK) {
		walk->word = PYTHON_ENTRY;
		return 1;
	}
	walk->word = (PYTHON_FIELD(walk, u8, frame_entry) & ~walk->python.has_entry_frames & 1) * PYTHON_ENTRY;
	code = PYTHON_FIELD(walk, u64, frame_code) & ~STACKREF_TAG_BITS;
	instruction = PYTHON_FIELD(walk, u64, frame_instruction);
	copy = PYTHON_FIELD(walk, u32, frame_bytecode);

	bytecode = code + walk->python.code_bytecode;
	if (k_bpf_probe_read_user(walk->fields, walk->python.code_bytecode, code))
		return 0;
	if (walk->python.code_copies && copy)
		bytecode = user_word(PYTHON_FIELD(walk, u64, code_copies) + 8 + 8 * copy);
	/* Before 3.13 a frame that has yet to start points just before its bytecode. */
	instruction = (instruction + 2 - bytecode) / 2;
	if (instruction > PYTHON_FIELD(walk, u32, object_size) + 1ULL)
		return 0;
	walk->word |= at_most(instruction, PYTHON_INSTRUCTION_MASK);
	FENCE();
	code = python_code_key(walk, code);
	walk->word |= code << PYTHON_KEY_SHIFT;
	return 1;
}

/* Writes the words from the second on, sets walk->count, and returns flags for the first word. */
INLINE u64 walk_python_frames(struct python_walk *walk, u64 *words)
{
	walk->count = 1;
	walk->visited_frame = walk->outer_frame = walk->entries = 0;
#pragma nounroll
	for (u64 i = 1; i < MOST_PYTHON_WORDS; i++) {
		/* Brent's method finds a list that runs in a circle. Its frames would be repeated, so none is kept. */
		if (walk->frame == walk->visited_frame) {
			walk->count = 1;
			return PYTHON_BROKEN;
		}
		if (!(i & (i - 1)))
			walk->visited_frame = walk->frame;
		if (!next_python_frame())
			return PYTHON_BROKEN;
		words[i] = walk->word;
		walk->count++;
		walk->outer_frame |= if_negative(walk->entries - 1, walk->frame) * (walk->word / PYTHON_ENTRY & 1);
		walk->entries += walk->word & PYTHON_ENTRY;
		if (!walk->frame || walk->frame == walk->base_frame)
			return walk->word & PYTHON_ENTRY && walk->frame == walk->base_frame ? 0 : PYTHON_BROKEN;
	}
	return PYTHON_TOO_DEEP;
}

/* Before 3.13 a new _PyCFrame is linked before it is filled in, and until then may point to a frame that has ended. */
INLINE int has_stale_frames(struct python_walk *walk)
{
	u64 current_frame = walk->python.thread_frame, previous = current_frame + 8;

	if (!walk->python.thread_cframe || !walk->entries)
		return 0;
	return walk->outer_frame != user_word(user_word(walk->cframe + previous) + current_frame);
}

/* Writes at most PYTHON_WORDS words, and returns how many. Equal words mean equal frames. */
INLINE u64 read_python_frames(u64 *context, const struct task *task, u64 *words)
{
	u32 pid = task->pid, index;
	struct python_interpreter *python = k_bpf_map_lookup_elem(MAP(python_processes), &pid);
	struct python_cached_thread *cached;
	struct python_walk *walk;

	/* Each exec renames a task. */
	if (!python && (!pid || task->renames || task->thread & OLDER_THAN_SESSION))
		return 0;
	walk = python_walk();
	if (!walk)
		return 0;
	cached = walk->threads + MASKED(task->tid, PYTHON_CACHED_THREADS - 1);
	if (cached->thread != task->thread) {
		cached->thread = task->thread;
		cached->state = 0;
		cached->parent = python ? 0 : find_python_parent();
	}
	FENCE();
	index = cached->parent - 1;
	python = python ?: k_bpf_map_lookup_elem(MAP(python_parents), &index);
	if (!python)
		return 0;
	walk->python = *python;
	walk->program = mixed(mixed(0, task->process), task->renames);
	walk->samples++;
	walk->file_object = ~0ULL;
	FENCE();
	words[0] = find_python_thread(walk, task, cached);
	if (!FRESH(words[0]))
		return 0;
	walk->word = walk_python_frames(walk, words);
	words[0] |= FRESH(walk->word);
	if (has_stale_frames(walk)) {
		words[0] |= PYTHON_BROKEN;
		walk->count = 1;
	}
	return MASKED(FRESH(walk->count) - 1, PYTHON_WORDS - 1) + 1;
}
