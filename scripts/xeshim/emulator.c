// Hands commands to the emulator, if XESHIM_EMULATOR names its library. See crates/xe-emulator/src/xeshim.rs.
#include "xeshim.h"

#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>

static void (*buffer_created)(void *memory, size_t bytes);
static void (*run)(const struct engine *queue, const uint32_t *words, size_t word_count, const struct span *bindings,
                   size_t binding_count);

static void *function(void *library, const char *name) {
    void *address = library ? dlsym(library, name) : NULL;
    if (!address)
        errx(EXIT_FAILURE, "xeshim: %s", dlerror());
    return address;
}

void start_emulator(void) {
    const char *path = getenv("XESHIM_EMULATOR");
    if (!path)
        return;
    void *library = dlopen(path, RTLD_NOW);
    void (*start)(const char *chip) = function(library, "xe_emulator_start");
    start(chip->name);
    buffer_created = function(library, "xe_emulator_buffer_created");
    run = function(library, "xe_emulator_run");
}

bool is_emulating(void) { return run != NULL; }

void show_buffer_to_emulator(void *memory, size_t bytes) {
    if (is_emulating())
        buffer_created(memory, bytes);
}

void emulate(const struct engine *engine, const volatile uint32_t *words, uint32_t length) {
    if (!is_emulating())
        return;
    size_t count;
    struct span *bindings = copy_bindings(engine->vm, &count);
    // A kernel may take minutes, and the program goes on allocating and submitting meanwhile.
    pthread_mutex_unlock(&state_lock);
    run(engine, (const uint32_t *)words, length, bindings, count);
    pthread_mutex_lock(&state_lock);
    free(bindings);
}
