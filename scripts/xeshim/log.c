// Messages, and the counts that are printed at exit.
#include "xeshim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>
#include <unistd.h>

struct counts counts;
static enum log_level verbosity;

void start_log(void) {
    const char *level = getenv("XESHIM_LOG");
    verbosity = level ? atoi(level) : LOG_ALWAYS;
}

static void print_line(const char *format, va_list arguments) {
    char line[256];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "xeshim: %s\n", line);
}

void log_line(enum log_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (level <= verbosity)
        print_line(format, arguments);
    va_end(arguments);
}

void complain(_Atomic uint64_t *count, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if ((*count)++ < 10)
        print_line(format, arguments);
    va_end(arguments);
    if (is_emulating())
        _exit(EX_SOFTWARE);
}

// Intel calls a kernel launch a walker, and a copy on the copy engine a blit.
__attribute__((destructor)) static void print_counts(void) {
    log_line(LOG_COUNTS, "ioctls %lu exec %lu bind %lu walkers %lu blits %lu unbound %lu unmodelled %lu",
             counts.ioctls, counts.submissions, counts.binds, counts.kernels, counts.copies,
             counts.unbound_addresses, counts.unmodelled_commands);
}
