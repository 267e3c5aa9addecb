// Buffers, and the GPU addresses at which they are bound.
//
// All buffers live in one sparse file. Its space is never reused: closing a buffer punches a hole.
#include "xeshim.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const uint64_t file_size = 1ull << 40;
static const uint64_t buffer_alignment = 65536;
// The driver asks for one page without a buffer, to write to as a PCI barrier.
static const uint64_t barrier_page = 4096;

static int file;
static char *contents;
static uint64_t file_used = 1 << 21;

static struct buffer {
    uint64_t offset, size;
} *buffers; // a buffer's handle is its index plus one
static uint32_t buffer_count;

static struct binding {
    uint32_t vm;
    uint64_t address, size;
    char *memory;
} *bindings;
static uint32_t binding_count;

static void *resize(void *array, size_t count, size_t element_size) {
    array = reallocarray(array, count, element_size);
    if (!array)
        err(EXIT_FAILURE, "xeshim");
    return array;
}

int create_memory(void) {
    file = memfd_create("xeshim", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, file_size) != 0)
        err(EXIT_FAILURE, "xeshim: cannot create the GPU's memory");
    contents = mmap(NULL, file_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (contents == MAP_FAILED)
        err(EXIT_FAILURE, "xeshim: cannot map the GPU's memory");
    return file;
}

static const struct buffer *find_buffer(uint32_t handle) {
    return handle >= 1 && handle <= buffer_count ? &buffers[handle - 1] : NULL;
}

int create_buffer(struct drm_xe_gem_create *request) {
    if (request->size > file_size - file_used)
        return ENOMEM;
    buffers = resize(buffers, buffer_count + 1, sizeof *buffers);
    buffers[buffer_count++] = (struct buffer){file_used, request->size};
    show_buffer_to_emulator(contents + file_used, request->size);
    file_used += (request->size + buffer_alignment - 1) & -buffer_alignment;
    request->handle = buffer_count;
    return 0;
}

int close_buffer(const struct drm_gem_close *request) {
    const struct buffer *buffer = find_buffer(request->handle);
    if (buffer)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, buffer->offset, buffer->size);
    return 0;
}

int buffer_offset(struct drm_xe_gem_mmap_offset *request) {
    const struct buffer *buffer = find_buffer(request->handle);
    if (!buffer && request->handle != 0)
        return ENOENT;
    request->offset = buffer ? buffer->offset : barrier_page;
    return 0;
}

static void unbind_range(uint32_t vm, uint64_t address, uint64_t size) {
    for (uint32_t i = 0; i < binding_count;) {
        struct binding *binding = &bindings[i];
        if (binding->vm == vm && binding->address >= address && binding->address + binding->size <= address + size)
            *binding = bindings[--binding_count];
        else
            i++;
    }
}

// Returns NULL for an operation that binds nothing.
static char *memory_to_bind(const struct drm_xe_vm_bind_op *operation) {
    if (operation->op == DRM_XE_VM_BIND_OP_MAP_USERPTR)
        return (char *)operation->userptr;
    const struct buffer *buffer = find_buffer(operation->obj);
    if (operation->op == DRM_XE_VM_BIND_OP_MAP && buffer)
        return contents + buffer->offset + operation->obj_offset;
    return NULL;
}

static void apply_binding(uint32_t vm, const struct drm_xe_vm_bind_op *operation) {
    if (operation->op == DRM_XE_VM_BIND_OP_PREFETCH)
        return;
    unbind_range(vm, operation->addr, operation->range);
    char *memory = memory_to_bind(operation);
    if (memory) {
        bindings = resize(bindings, binding_count + 1, sizeof *bindings);
        bindings[binding_count++] = (struct binding){vm, operation->addr, operation->range, memory};
    }
}

int bind_memory(const struct drm_xe_vm_bind *request) {
    const struct drm_xe_vm_bind_op *operations =
        request->num_binds > 1 ? (const void *)request->vector_of_binds : &request->bind;
    for (uint32_t i = 0; i < request->num_binds; i++)
        apply_binding(request->vm_id, &operations[i]);

    const struct drm_xe_sync *fences = (const void *)request->syncs;
    for (uint32_t i = 0; i < request->num_syncs; i++) {
        if (fences[i].type == DRM_XE_SYNC_TYPE_USER_FENCE && fences[i].addr)
            __atomic_store_n((uint64_t *)fences[i].addr, fences[i].timeline_value, __ATOMIC_RELEASE);
    }
    counts.binds++;
    return 0;
}

void *translate(uint32_t vm, uint64_t address) {
    static uint32_t last_hit; // consecutive commands nearly always share a buffer
    address &= (1ull << GPU_ADDRESS_BITS) - 1;
    for (uint32_t tried = 0; tried < binding_count; tried++) {
        uint32_t i = (last_hit + tried) % binding_count;
        if (bindings[i].vm == vm && address - bindings[i].address < bindings[i].size) {
            last_hit = i;
            return bindings[i].memory + (address - bindings[i].address);
        }
    }
    complain(&counts.unbound_addresses, "GPU address %#lx is not bound", address);
    return NULL;
}

struct span *copy_bindings(uint32_t vm, size_t *count) {
    struct span *copy = resize(NULL, binding_count + 1, sizeof *copy);
    *count = 0;
    for (uint32_t i = 0; i < binding_count; i++) {
        if (bindings[i].vm == vm)
            copy[(*count)++] = (struct span){bindings[i].address, bindings[i].size, bindings[i].memory};
    }
    return copy;
}
