// Interprets a batch of GPU commands, as far as synchronisation needs.
//
// A command is a run of 32-bit words. The first is its header: the top three bits give the unit
// that it is for, and the lowest eight usually its length less two.
#include "xeshim.h"

// The driver appends to a batch while it runs.
typedef const volatile uint32_t *command;

enum { UNIT_MEMORY_INTERFACE = 0, UNIT_COPY = 2 };

// Commands of the memory interface, by bits 23 to 28.
enum {
    MI_BATCH_BUFFER_END = 0x0a,
    MI_FIRST_LONG_COMMAND = 0x10,
    MI_MATH = 0x1a,
    MI_SEMAPHORE_WAIT = 0x1c,
    MI_STORE_DATA_IMM = 0x20,
    MI_LOAD_REGISTER_IMM = 0x22,
    MI_STORE_REGISTER_MEM = 0x24,
    MI_FLUSH_DW = 0x26,
    MI_LOAD_REGISTER_MEM = 0x29,
    MI_LOAD_REGISTER_REG = 0x2a,
    MI_ATOMIC = 0x2f,
    MI_BATCH_BUFFER_START = 0x31,
};

// Commands of the render and compute pipeline, by bits 16 to 31.
enum {
    VF_STATISTICS = 0x680b,
    PIPELINE_SELECT = 0x6904,
    GPGPU_WALKER = 0x7105,   // launches a kernel on tgllp
    COMPUTE_WALKER = 0x7208, // and on later chips; its lowest two bits vary
    PIPE_CONTROL = 0x7a00,
};
enum { SHORTEST_COMPUTE_WALKER = 39, WALKER_POST_SYNC_FROM_END = 13 };

// What a command writes when the work before it is done.
enum { POST_SYNC_NOTHING = 0, POST_SYNC_VALUE = 1, POST_SYNC_TIMESTAMP = 3 };

// Registers, by their offset within an engine.
enum {
    GLOBAL_TIMESTAMP = 0x358,
    GLOBAL_TIMESTAMP_HIGH = 0x35c,
    CONTEXT_TIMESTAMP = 0x3a8,
    GENERAL_REGISTERS = 0x600,
    REGISTER_OFFSET_MASK = 0xffc,
};

static uint32_t bits(uint32_t word, int lowest, int count) { return word >> lowest & ((1u << count) - 1); }
static bool bit(uint32_t word, int index) { return bits(word, index, 1); }
static uint64_t pair(uint32_t low, uint32_t high) { return low | (uint64_t)high << 32; }
static uint64_t value_at(command words) { return pair(words[0], words[1]); }
static uint64_t address_at(command words) { return value_at(words) & ~3ull; } // without its flags

static void unmodelled(command words) { complain(&counts.unmodelled_commands, "command %08x not modelled", words[0]); }

// An unbound address reads as zero.
static uint64_t load(const struct engine *engine, uint64_t address, bool is_64_bit) {
    void *memory = translate(engine->vm, address);
    if (!memory)
        return 0;
    return is_64_bit ? __atomic_load_n((uint64_t *)memory, __ATOMIC_ACQUIRE)
                     : __atomic_load_n((uint32_t *)memory, __ATOMIC_ACQUIRE);
}

void store(const struct engine *engine, uint64_t address, uint64_t value, bool is_64_bit) {
    void *memory = translate(engine->vm, address);
    if (!memory)
        return;
    if (is_64_bit)
        __atomic_store_n((uint64_t *)memory, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint32_t *)memory, value, __ATOMIC_RELEASE);
}

static uint32_t *general_register(struct engine *engine, uint32_t name) {
    uint32_t index = ((name & REGISTER_OFFSET_MASK) - GENERAL_REGISTERS) / sizeof(uint32_t);
    return index < COUNT_OF(engine->general_registers) ? &engine->general_registers[index] : NULL;
}

static uint32_t read_register(struct engine *engine, uint32_t name) {
    switch (name & REGISTER_OFFSET_MASK) {
    case GLOBAL_TIMESTAMP:
    case CONTEXT_TIMESTAMP: return gpu_ticks();
    case GLOBAL_TIMESTAMP_HIGH: return gpu_ticks() >> 32;
    }
    const uint32_t *slot = general_register(engine, name);
    return slot ? *slot : 0;
}

static void write_register(struct engine *engine, uint32_t name, uint32_t value) {
    uint32_t *slot = general_register(engine, name);
    if (slot)
        *slot = value;
}

static void post_sync(const struct engine *engine, uint32_t operation, uint64_t address, command value) {
    if (operation != POST_SYNC_NOTHING)
        store(engine, address, operation == POST_SYNC_VALUE ? value_at(value) : gpu_ticks(), true);
}

static void start_batch(struct engine *engine, command words) {
    bool is_conditional = bit(words[0], 15), is_indirect = bit(words[0], 18), is_call = bit(words[0], 22);
    if (is_conditional || is_indirect) {
        unmodelled(words);
        return;
    }
    if (is_call)
        engine->return_stack[engine->depth++ % COUNT_OF(engine->return_stack)] = engine->next_command;
    engine->next_command = address_at(words + 1);
}

static enum progress end_batch(struct engine *engine) {
    if (engine->depth == 0)
        return BATCH_ENDED;
    engine->next_command = engine->return_stack[--engine->depth % COUNT_OF(engine->return_stack)];
    return ADVANCED;
}

static void run_atomic(const struct engine *engine, command words, uint32_t length) {
    enum { MOVE = 4, INCREMENT, DECREMENT, ADD };
    bool is_64_bit = bit(words[0], 13);
    uint64_t address = address_at(words + 1);
    uint64_t operand = length > 3 ? pair(words[3], words[5]) : 0;
    uint64_t value = load(engine, address, is_64_bit);
    switch (bits(words[0], 8, 5)) {
    case MOVE: value = operand; break;
    case INCREMENT: value++; break;
    case DECREMENT: value--; break;
    case ADD: value += operand; break;
    default: unmodelled(words); return;
    }
    store(engine, address, value, is_64_bit);
}

static bool semaphore_is_open(const struct engine *engine, command words) {
    bool polls_register = bit(words[0], 16), is_64_bit = bit(words[0], 17);
    if (polls_register) {
        unmodelled(words);
        return true;
    }
    uint64_t address = address_at(words + 2);
    if (!translate(engine->vm, address))
        return true;
    uint64_t actual = load(engine, address, is_64_bit);
    uint64_t wanted = is_64_bit ? value_at(engine->general_registers) : words[1];
    bool by_comparison[8] = {actual > wanted,  actual >= wanted, actual < wanted,
                             actual <= wanted, actual == wanted, actual != wanted};
    return by_comparison[bits(words[0], 12, 3)];
}

static enum progress run_memory_command(struct engine *engine, command words, uint32_t length) {
    switch (bits(words[0], 23, 6)) {
    case MI_BATCH_BUFFER_END:
        return end_batch(engine);
    case MI_SEMAPHORE_WAIT:
        return semaphore_is_open(engine, words) ? ADVANCED : BLOCKED;
    case MI_BATCH_BUFFER_START:
        start_batch(engine, words);
        break;
    case MI_STORE_DATA_IMM: {
        bool is_64_bit = bit(words[0], 21);
        store(engine, address_at(words + 1), is_64_bit ? value_at(words + 3) : words[3], is_64_bit);
        break;
    }
    case MI_FLUSH_DW:
        post_sync(engine, bits(words[0], 14, 2), value_at(words + 1) & ~7ull, words + 3);
        break;
    case MI_LOAD_REGISTER_IMM:
        for (uint32_t i = 1; i < length; i += 2)
            write_register(engine, words[i], words[i + 1]);
        break;
    case MI_LOAD_REGISTER_MEM:
        write_register(engine, words[1], load(engine, value_at(words + 2), false));
        break;
    case MI_LOAD_REGISTER_REG:
        write_register(engine, words[2], read_register(engine, words[1]));
        break;
    case MI_STORE_REGISTER_MEM:
        store(engine, value_at(words + 2), read_register(engine, words[1]), false);
        break;
    case MI_ATOMIC:
        run_atomic(engine, words, length);
        break;
    case MI_MATH:
        unmodelled(words);
        break;
    }
    return ADVANCED;
}

static void finish_kernel(const struct engine *engine, command sync, uint64_t start) {
    uint64_t address = value_at(sync + 1);
    switch (bits(sync[0], 0, 2)) {
    case POST_SYNC_VALUE:
        store(engine, address, value_at(sync + 3), true);
        break;
    case POST_SYNC_TIMESTAMP: {
        // Two clocks at the start, then the same two at the end. Xe2 widened them.
        bool is_64_bit = chip->graphics_ip.major >= 20;
        uint64_t end = gpu_ticks() + 2, stamps[] = {start, start, end, end};
        for (size_t i = 0; i < COUNT_OF(stamps); i++)
            store(engine, address + i * (is_64_bit ? 8 : 4), stamps[i], is_64_bit);
        break;
    }
    }
}

static void run_pipeline_command(const struct engine *engine, command words, uint32_t length) {
    uint32_t opcode = bits(words[0], 16, 16);
    if (opcode == PIPE_CONTROL) {
        post_sync(engine, bits(words[1], 14, 2), address_at(words + 2), words + 4);
        return;
    }
    uint64_t start = gpu_ticks();
    emulate(engine, words, length);
    if (opcode == GPGPU_WALKER) {
        counts.kernels++;
    } else if ((opcode & ~3u) == COMPUTE_WALKER && length >= SHORTEST_COMPUTE_WALKER) {
        counts.kernels++;
        finish_kernel(engine, words + length - WALKER_POST_SYNC_FROM_END, start);
    }
}

// In words.
static uint32_t command_length(uint32_t header) {
    if (bits(header, 29, 3) == UNIT_MEMORY_INTERFACE) {
        uint32_t opcode = bits(header, 23, 6);
        if (opcode < MI_FIRST_LONG_COMMAND)
            return 1;
        if (opcode == MI_STORE_DATA_IMM)
            return bits(header, 0, 10) + 2;
        if (opcode == MI_FLUSH_DW)
            return bits(header, 0, 6) + 2;
    } else if (bits(header, 16, 16) == PIPELINE_SELECT || bits(header, 16, 16) == VF_STATISTICS) {
        return 1;
    }
    return bits(header, 0, 8) + 2;
}

enum progress run_command(struct engine *engine) {
    uint64_t address = engine->next_command;
    command words = translate(engine->vm, address);
    if (!words)
        return end_batch(engine);

    uint32_t header = words[0], length = command_length(header);
    enum progress progress = ADVANCED;
    engine->next_command += length * sizeof *words;
    switch (bits(header, 29, 3)) {
    case UNIT_MEMORY_INTERFACE: progress = run_memory_command(engine, words, length); break;
    case UNIT_COPY:
        counts.copies++;
        emulate(engine, words, length);
        break;
    default: run_pipeline_command(engine, words, length);
    }

    if (progress == BLOCKED)
        engine->next_command = address;
    else if (header != 0) // padding
        log_line(LOG_COMMANDS, "%lx: %08x, %u words", address, header, length);
    return progress;
}
