/* A pool that has no threads. It times each work item, and deals those times out to the threads that it pretends to have. */

#include <string.h>
#include <time.h>

#include "m.h"

enum { MOST_THREADS = 1024 };

struct simulation {
    size_t threads;
    /* For each kernel: its seconds on one thread, and on all. */
    double *alone, *shared;
    uint32_t kernel;
    double start;
    int used_pool;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Each item goes to the thread that is free first, which is about what stealing comes to. */
static void parallel_for(void *context, castnet_task task, void *arguments, size_t count) {
    struct simulation *s = context;
    double busy[MOST_THREADS], longest = 0;
    memset(busy, 0, s->threads * sizeof *busy);
    for (size_t item = 0; item < count; item++) {
        size_t first = 0;
        for (size_t thread = 1; thread < s->threads; thread++)
            if (busy[thread] < busy[first]) first = thread;
        double start = now();
        task(arguments, 0, item, item + 1);
        double seconds = now() - start;
        s->alone[s->kernel] += seconds;
        busy[first] += seconds;
        if (busy[first] > longest) longest = busy[first];
    }
    s->shared[s->kernel] += longest;
    s->used_pool = 1;
}

static void event(void *context, uint32_t kernel, uint32_t ended) {
    struct simulation *s = context;
    if (!ended) {
        s->kernel = kernel, s->used_pool = 0, s->start = now();
    } else if (!s->used_pool) {
        double seconds = now() - s->start;
        s->alone[kernel] += seconds, s->shared[kernel] += seconds;
    }
}

int simulate(const void *weights, void *const *io, void *workspace, size_t threads, double *alone, double *shared) {
    struct simulation s = {threads < MOST_THREADS ? threads : MOST_THREADS, alone, shared, 0, 0, 0};
    castnet_pool pool = {parallel_for, &s};
    castnet_tracer tracer = {event, &s};
    return m_run_traced(weights, io, workspace, &pool, &tracer);
}

const char *name_of(uint32_t kernel) { return m_kernel_name(kernel); }
