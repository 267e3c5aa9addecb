// Replaces open, ioctl and close of the C library. All but the render node goes on to the kernel.
#undef _FORTIFY_SOURCE // which defines an open() of its own
#include "xeshim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

static const char node_path[] = "/dev/dri/renderD128";
static int memory_file = -1;
static _Atomic bool descriptor_is_node[65536];

static bool is_node(int descriptor) {
    return (unsigned)descriptor < COUNT_OF(descriptor_is_node) && descriptor_is_node[descriptor];
}

static void mark(int descriptor, bool as_node) {
    if ((unsigned)descriptor < COUNT_OF(descriptor_is_node))
        descriptor_is_node[descriptor] = as_node;
}

static void start_device(void) {
    start_log();
    if (select_chip(getenv("XESHIM_DEVICE"))) {
        memory_file = create_memory();
        start_emulator();
        start_queues();
    }
}

// The driver opens and closes the node several times, so each caller gets its own descriptor.
static int open_node(void) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_device);
    int descriptor = fcntl(memory_file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    mark(descriptor, true);
    return descriptor;
}

EXPORT int open(const char *path, int flags, ...) {
    if (strcmp(path, node_path) == 0)
        return open_node();
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

// The names that large-file and fortified builds call instead.
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));
EXPORT int __open_2(const char *path, int flags) { return open(path, flags); }
EXPORT int __open64_2(const char *path, int flags) { return open(path, flags); }

EXPORT int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (!is_node(descriptor))
        return syscall(SYS_ioctl, descriptor, request, argument);

    int error = handle_ioctl(request, argument);
    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

EXPORT int close(int descriptor) {
    mark(descriptor, false);
    return syscall(SYS_close, descriptor);
}
