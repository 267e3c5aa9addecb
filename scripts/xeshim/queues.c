// Queues of submitted batches, and the one thread that works through them all.
#include "xeshim.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { COMMANDS_PER_TURN = 256, SEMAPHORE_POLL_MICROSECONDS = 50, FENCE_POLL_MICROSECONDS = 20 };

struct batch {
    uint64_t start;
    uint64_t fence_address, fence_value; // written at its end, unless the address is zero
    struct batch *next;
};

static struct queue {
    struct engine engine;
    struct batch *running, *last;
} queues[1024]; // a queue's id is its index plus one
static uint32_t queue_count;

static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;

static struct queue *find_queue(uint32_t id) { return id >= 1 && id <= queue_count ? &queues[id - 1] : NULL; }

static void make_running(struct queue *queue, struct batch *batch) {
    queue->running = batch;
    if (batch)
        queue->engine.next_command = batch->start;
}

static void drop_running(struct queue *queue) {
    struct batch *batch = queue->running;
    make_running(queue, batch->next);
    free(batch);
}

// Returns whether the queue got anywhere.
static bool take_turn(struct queue *queue) {
    int done = 0;
    for (; queue->running && done < COMMANDS_PER_TURN; done++) {
        enum progress progress = run_command(&queue->engine);
        if (progress == BLOCKED)
            break;
        if (progress == BATCH_ENDED) {
            if (queue->running->fence_address)
                store(&queue->engine, queue->running->fence_address, queue->running->fence_value, true);
            drop_running(queue);
        }
    }
    return done > 0;
}

static void *run_queues(void *unused) {
    for (;;) {
        bool advanced = false, has_work = false;
        pthread_mutex_lock(&state_lock);
        for (uint32_t i = 0; i < queue_count; i++) {
            advanced |= take_turn(&queues[i]);
            has_work |= queues[i].running != NULL;
        }
        if (!has_work)
            pthread_cond_wait(&work_arrived, &state_lock);
        pthread_mutex_unlock(&state_lock);
        if (has_work && !advanced)
            usleep(SEMAPHORE_POLL_MICROSECONDS);
    }
    return unused;
}

void start_queues(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_queues, NULL) != 0)
        errx(EXIT_FAILURE, "xeshim: cannot start a thread");
}

int create_queue(struct drm_xe_exec_queue_create *request) {
    if (queue_count == COUNT_OF(queues))
        return ENOSPC;
    queues[queue_count++].engine.vm = request->vm_id;
    request->exec_queue_id = queue_count;
    return 0;
}

int destroy_queue(const struct drm_xe_exec_queue_destroy *request) {
    struct queue *queue = find_queue(request->exec_queue_id);
    if (!queue)
        return ENOENT;
    while (queue->running)
        drop_running(queue);
    return 0;
}

int submit(const struct drm_xe_exec *request) {
    struct queue *queue = find_queue(request->exec_queue_id);
    if (!queue)
        return ENOENT;
    struct batch *batch = malloc(sizeof *batch);
    if (!batch)
        return ENOMEM;
    *batch = (struct batch){.start = request->address};
    if (request->num_syncs > 0) {
        const struct drm_xe_sync *fence = (const void *)request->syncs;
        batch->fence_address = fence->addr;
        batch->fence_value = fence->timeline_value;
    }

    if (queue->running)
        queue->last->next = batch;
    else
        make_running(queue, batch);
    queue->last = batch;
    counts.submissions++;
    pthread_cond_signal(&work_arrived);
    return 0;
}

static bool fence_is_reached(const struct drm_xe_wait_user_fence *request) {
    uint64_t actual = __atomic_load_n((uint64_t *)request->addr, __ATOMIC_ACQUIRE) & request->mask;
    uint64_t wanted = request->value & request->mask;
    switch (request->op) {
    case DRM_XE_UFENCE_WAIT_OP_EQ: return actual == wanted;
    case DRM_XE_UFENCE_WAIT_OP_NEQ: return actual != wanted;
    case DRM_XE_UFENCE_WAIT_OP_GT: return actual > wanted;
    case DRM_XE_UFENCE_WAIT_OP_GTE: return actual >= wanted;
    case DRM_XE_UFENCE_WAIT_OP_LT: return actual < wanted;
    case DRM_XE_UFENCE_WAIT_OP_LTE: return actual <= wanted;
    default: return false;
    }
}

int wait_for_fence(const struct drm_xe_wait_user_fence *request) {
    uint64_t start = nanoseconds();
    while (!fence_is_reached(request)) {
        if (request->timeout >= 0 && nanoseconds() - start >= (uint64_t)request->timeout)
            return ETIME;
        usleep(FENCE_POLL_MICROSECONDS);
    }
    return 0;
}
