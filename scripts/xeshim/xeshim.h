// A stand-in for the render node of Linux's `xe` GPU driver, preloaded into one process.
//
// With it Intel's user-space driver starts, allocates, compiles and submits as it would on a GPU.
// Of the submitted commands only the synchronisation writes are performed, so that fences and
// events complete. Kernels and copies are counted, and run only if there is an emulator.
//
//   XESHIM_DEVICE     the chip, from chips.c
//   XESHIM_EMULATOR   the library of crates/xe-emulator
//   XESHIM_LOG        1 prints the counts at exit, 2 also every ioctl, 3 also every command
//
// Unless noted, a function that returns `int` gives 0 or an errno value, and needs `state_lock`.
#pragma once

#include <drm/xe_drm.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// chips.c

struct chip {
    const char *name;
    uint32_t pci_id, pci_revision;
    struct {
        uint16_t major, minor, revision;
    } graphics_ip; // zero on chips from before this register
    uint32_t slices, cores, fused_cores, eus_per_core, threads_per_eu;
    uint32_t local_memory_kib;
    uint32_t vram_gib; // zero on integrated chips
    uint32_t compute_engines;
};

extern const struct chip *chip;
bool select_chip(const char *name);

// query.c

int answer_query(struct drm_xe_device_query *query);

// memory.c

enum { GPU_ADDRESS_BITS = 48 };

// Returns the file that holds every buffer. The driver maps it as it would the render node.
int create_memory(void);
int create_buffer(struct drm_xe_gem_create *request);
int close_buffer(const struct drm_gem_close *request);
int buffer_offset(struct drm_xe_gem_mmap_offset *request);
int bind_memory(const struct drm_xe_vm_bind *request);
// Returns the memory behind a GPU address, or NULL.
void *translate(uint32_t vm, uint64_t address);

struct span {
    uint64_t address, size;
    char *memory;
};
// The caller frees the array.
struct span *copy_bindings(uint32_t vm, size_t *count);

// commands.c

// What a command streamer remembers from one command to the next.
struct engine {
    uint32_t vm;
    uint64_t next_command;
    uint64_t return_stack[4];
    uint32_t depth;
    uint32_t general_registers[32];
};

enum progress { ADVANCED, BLOCKED, BATCH_ENDED };
enum progress run_command(struct engine *engine);
void store(const struct engine *engine, uint64_t address, uint64_t value, bool is_64_bit);

// emulator.c

void start_emulator(void);
bool is_emulating(void);
void show_buffer_to_emulator(void *memory, size_t bytes);
// Releases the lock while the command runs.
void emulate(const struct engine *engine, const volatile uint32_t *words, uint32_t length);

// queues.c

void start_queues(void);
int create_queue(struct drm_xe_exec_queue_create *request);
int destroy_queue(const struct drm_xe_exec_queue_destroy *request);
int submit(const struct drm_xe_exec *request);
// Blocks, so it must be called without the lock.
int wait_for_fence(const struct drm_xe_wait_user_fence *request);

// ioctl.c

extern pthread_mutex_t state_lock;
// Takes the lock itself.
int handle_ioctl(uint32_t request, void *argument);

// log.c

enum log_level { LOG_ALWAYS, LOG_COUNTS, LOG_IOCTLS, LOG_COMMANDS };

extern struct counts {
    _Atomic uint64_t ioctls, submissions, binds, kernels, copies;
    _Atomic uint64_t unbound_addresses, unmodelled_commands;
} counts;

void start_log(void);
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);

// Counts a complaint, and prints the first few. With an emulator results matter, so it ends the process.
__attribute__((format(printf, 2, 3))) void complain(_Atomic uint64_t *count, const char *format, ...);

// The clocks

enum { GPU_CLOCK_HZ = 19200000, NANOSECONDS_PER_SECOND = 1000000000 };

static inline uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

static inline uint64_t gpu_ticks(void) {
    return nanoseconds() / (NANOSECONDS_PER_SECOND / GPU_CLOCK_HZ);
}
