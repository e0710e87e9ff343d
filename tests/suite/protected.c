/* Reaches every entry point and task of m.h through a pointer, and exits with 0 if all is well. It does without libc,
 * whose own objects may not be protected. QEMU enforces Arm's landing pads, and those of x86-64 are looked at. */

#include "m.h"

static _Alignas(CASTNET_ALIGNMENT) unsigned char workspace[M_WORKSPACE_SIZE], tensors[4][M_OUT_Y0_SIZE];
static long tasks, faults;

#ifdef __x86_64__
static const int32_t limits[] = {CASTNET_LEVEL_BEST, CASTNET_LEVEL_X86_64_V2};
#else
static const int32_t limits[] = {CASTNET_LEVEL_BEST, CASTNET_LEVEL_ARMV8_A};
#endif

static void expect_pad(uintptr_t routine) {
#ifdef __x86_64__
    faults += *(const uint32_t *)routine != 0xfa1e0ff3; /* endbr64 */
#endif
}

static void parallel_for(void *context, castnet_task task, void *arguments, size_t count) {
    expect_pad((uintptr_t)task);
    task(arguments, 0, 0, count);
    tasks++;
}

static void event(void *context, uint32_t kernel, uint32_t ended) {}

static void leave(long status) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : : "a"(60), "D"(status));
#else
    __asm__ volatile("mov x0, %0\n mov x8, 93\n svc 0" : : "r"(status) : "x0", "x8");
#endif
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start(void) {
    __typeof__(m_run) *volatile run = m_run;
    __typeof__(m_run_traced) *volatile run_traced = m_run_traced;
    __typeof__(m_level) *volatile level = m_level;
    __typeof__(m_limit_level) *volatile limit_level = m_limit_level;
    const castnet_pool pool = {parallel_for, NULL};
    const castnet_tracer tracer = {event, NULL};
    void *io[] = {tensors[0], tensors[1], tensors[2], tensors[3]};
    expect_pad((uintptr_t)run);
    expect_pad((uintptr_t)run_traced);
    expect_pad((uintptr_t)level);
    expect_pad((uintptr_t)limit_level);
    for (size_t at = 0; at < sizeof limits / sizeof *limits; at++) {
        faults += limit_level(limits[at]) != level();
        faults += run(m_weights, io, workspace, &pool) != CASTNET_OK;
        faults += run_traced(m_weights, io, workspace, NULL, &tracer) != CASTNET_OK;
    }
    leave(faults > 0 || tasks == 0);
}
