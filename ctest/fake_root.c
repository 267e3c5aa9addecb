// Preloaded into a program, this shows the library and the ggml-sycl command a made-up machine: their reads of /sys, /dev
// and /etc go to the folder ROOT, which the includer defines. Everything else in the process, Intel's driver included,
// sees the real machine.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const faked_prefixes[] = {
    "/sys/bus/", "/sys/module/", "/proc/sys/", "/dev/dri/", "/dev/dxg", "/etc/", "/.dockerenv", "/run/.containerenv",
};

static bool is_our_code(const void *address) {
    Dl_info info;
    if (!dladdr(address, &info)) {
        return false;
    }
    const char *file = basename(info.dli_fname);
    return strstr(file, "ggml-sycl") || strstr(file, "ggml_sycl");
}

static const char *redirect(const char *path, const void *caller, char buffer[PATH_MAX]) {
    for (size_t i = 0; path && i < sizeof faked_prefixes / sizeof *faked_prefixes; i++) {
        if (strncmp(path, faked_prefixes[i], strlen(faked_prefixes[i])) == 0 && is_our_code(caller)) {
            snprintf(buffer, PATH_MAX, "%s%s", ROOT, path);
            return buffer;
        }
    }
    return path;
}

#define REDIRECTED(path) redirect(path, __builtin_return_address(0), (char[PATH_MAX]){0})
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

// These are the functions through which Rust's standard library takes a path.

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return REAL(open64)(REDIRECTED(path), flags, mode);
}

DIR *opendir(const char *path) {
    return REAL(opendir)(REDIRECTED(path));
}

ssize_t readlink(const char *path, char *target, size_t size) {
    return REAL(readlink)(REDIRECTED(path), target, size);
}

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    return REAL(statx)(folder, REDIRECTED(path), flags, mask, status);
}

// Rust falls back on these two where a container forbids `statx`.

int stat64(const char *path, struct stat64 *status) {
    return REAL(stat64)(REDIRECTED(path), status);
}

int lstat64(const char *path, struct stat64 *status) {
    return REAL(lstat64)(REDIRECTED(path), status);
}
