// Forks, prints how the child ended, and checks that the parent's device still works.
//
// usage: forks CASE
//   unloaded  the child is forked before the backend is loaded, and computes
//   unopened  it is forked before any device is opened, and asks for a backend and a buffer
//   or, while another thread keeps the device busy, the child
//   write, read, clear  does that to a large buffer
//   compute             runs a graph
//   leave               frees everything
//   stuck               the same, and then an exit handler never returns, as a driver's may not
#include "small_graph.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

// With this many rows, the library splits an upload among threads.
enum { ROWS = 4096 };

static const char *chosen;
static pid_t parent;
static SmallGraph small;
static atomic_int rounds;
static atomic_bool is_finished;

static bool is(const char *name) { return strcmp(chosen, name) == 0; }

static void wait_for_ever_in_child(void) {
    while (getpid() != parent) pause();
}

static void child(void) {
    if (is("unloaded")) {
        ggml_backend_load_all();
        small = new_small_graph(ROWS);
        CHECK(computes_rightly(&small, 5));
        return free_small_graph(&small);
    }
    ggml_backend_dev_t device = ggml_backend_dev_by_name("SYCL0");
    size_t free, total;
    ggml_backend_dev_memory(device, &free, &total);
    CHECK(free == 0 && total > 0);
    if (is("unopened")) {
        CHECK(!ggml_backend_dev_init(device, NULL));
        CHECK(!ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device), 1024));
        return;
    }
    if (is("write")) set_all(small.weights, 9);
    if (is("read")) printf("read %g\n", first_result(&small));
    if (is("clear")) ggml_backend_buffer_clear(small.buffer, 0);
    if (is("compute")) CHECK(ggml_backend_graph_compute(small.backend, small.graph) == GGML_STATUS_FAILED);
    free_small_graph(&small);
}

static void *keep_busy(void *nothing) {
    for (; !is_finished; rounds++) CHECK(computes_rightly(&small, 2));
    return nothing;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    alarm(120); // a hang fails too
    chosen = argv[1], parent = getpid();
    if (is("stuck")) atexit(wait_for_ever_in_child);
    const bool is_open = !is("unloaded") && !is("unopened");
    pthread_t thread;
    if (!is("unloaded")) ggml_backend_load_all();
    if (is_open) {
        small = new_small_graph(ROWS);
        CHECK(pthread_create(&thread, NULL, keep_busy, NULL) == 0);
        while (rounds < 2) usleep(1000);
    }

    const pid_t id = fork();
    if (id == 0) {
        alarm(60);
        child();
        exit(is("stuck") ? 7 : 0);
    }
    int status;
    CHECK(waitpid(id, &status, 0) == id);
    printf("status %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));

    is_finished = true;
    if (is_open) CHECK(pthread_join(thread, NULL) == 0);
    if (is("unloaded")) ggml_backend_load_all();
    if (!is_open) small = new_small_graph(ROWS);
    CHECK(computes_rightly(&small, 3));
    free_small_graph(&small);
}
