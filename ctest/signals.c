// A thread of the host deals with a signal while kernels are being compiled. Needs GGML_SYCL_DEBUG=1 and no cache.
//
// usage: signals WAY SIGNAL
//   watch    sends nothing; no signal's handler may ever change
//   default  sends the signal, which must end the process
//   ignore   ignores the signal from the start, and sends it
//   handle   has a handler from the start, and sends the signal
//   install  installs the handler during the compilation, and sends the signal after it
#include "small_graph.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static const char *way;
static int chosen;
static atomic_int compilations, handled;
static atomic_bool is_finished;
static void (*handlers[32])(int);

static bool is(const char *name) { return strcmp(way, name) == 0; }

static void handle(int signal) { handled += signal == chosen; }

static void (*handler_of(int signal))(int) {
    struct sigaction action;
    CHECK(sigaction(signal, NULL, &action) == 0);
    return action.sa_handler;
}

static void count_compilations(enum ggml_log_level level, const char *line, void *nothing) {
    (void)nothing;
    compilations += strstr(line, "ggml-sycl: compiling ") != NULL;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(line, stderr);
}

static void *watch(void *nothing) {
    for (; !is_finished; usleep(500)) {
        for (int signal = 1; signal < (int)COUNT(handlers); signal++) CHECK(handler_of(signal) == handlers[signal]);
    }
    return nothing;
}

static void *interfere(void *nothing) {
    while (!compilations) usleep(500);
    // The line is logged just before the compiler is entered. Processor time says when it is well under way.
    for (const clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 50 && !is_finished;) usleep(500);
    if (is("install")) {
        signal(chosen, handle);
        // When LLVM's handler gets any signal, it restores all the handlers that it had replaced.
        raise(SIGHUP);
    } else {
        raise(chosen);
    }
    return nothing;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    alarm(120); // a hang fails too
    way = argv[1];
    chosen = atoi(argv[2]);
    signal(SIGHUP, SIG_IGN);
    signal(chosen, is("ignore") ? SIG_IGN : is("handle") ? handle : SIG_DFL);
    for (size_t signal = 1; signal < COUNT(handlers); signal++) handlers[signal] = handler_of(signal);

    ggml_log_set(count_compilations, NULL);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, is("watch") ? watch : interfere, NULL) == 0);
    ggml_backend_load_all();
    const SmallGraph small = new_small_graph(16);
    const bool is_right = computes_rightly(&small, 3);
    CHECK(compilations >= 2);
    is_finished = true;
    CHECK(pthread_join(thread, NULL) == 0);

    if (is("install")) raise(chosen);
    printf("%s, handled %d\n", is_right ? "right" : "wrong", handled);
    free_small_graph(&small);
}
