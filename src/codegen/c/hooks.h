#ifndef CASTNET_HOOKS_1
#define CASTNET_HOOKS_1
/* Does the items begin..end of one kernel, with the scratch memory of `thread`. */
typedef void (*castnet_task)(void *arguments, size_t thread, size_t begin, size_t end);

/* The caller's parallel-for. It calls `task` on disjoint ranges that together cover 0..count, and returns when all
 * those calls have. Calls that overlap in time pass different values of `thread`, each below the number of threads
 * that the workspace was sized for. */
typedef struct castnet_pool {
    void (*parallel_for)(void *context, castnet_task task, void *arguments, size_t count);
    void *context;
} castnet_pool;

/* The caller's hook for instrumented code: `ended` is 0 before a kernel and 1 after it. */
typedef struct castnet_tracer {
    void (*event)(void *context, uint32_t kernel, uint32_t ended);
    void *context;
} castnet_tracer;
#endif
