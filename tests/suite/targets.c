/* Runs each model of models.h on the tensors in NAME.in, checks how it behaves as a callee, and writes NAME.out. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models.h"

#define CHECK(condition) \
    do { if (!(condition)) { fprintf(stderr, "line %d: %s\n", __LINE__, #condition); exit(1); } } while (0)

enum { THREADS = 3, MAX_IO = 16, PAINTED_WORDS = 8192 };

/* The stack that a run uses: paints what lies below the stack pointer, runs, and looks for the deepest change. */
__attribute__((noinline)) static size_t stack_used(const castnet_bundle *bundle, const void *weights, void **io,
                                                   void *workspace) {
    const uint64_t paint = 0xa5c3a5c3a5c3a5c3;
    volatile uint64_t *top;
    ptrdiff_t depth;
#if defined(__x86_64__)
    __asm__ volatile("mov %%rsp, %0" : "=r"(top));
#elif defined(__aarch64__)
    __asm__ volatile("mov %0, sp" : "=r"(top));
#else
    __asm__ volatile("mv %0, sp" : "=r"(top));
#endif
    for (depth = 1; depth <= PAINTED_WORDS; depth++) top[-depth] = paint;
    CHECK(bundle->run(weights, io, workspace, NULL) == CASTNET_OK);
    for (depth = PAINTED_WORDS; depth > 0 && top[-depth] == paint; depth--) {}
    return 8 * (size_t)depth;
}

#ifdef _WIN32
#include <windows.h>

/* Calls `function` with all the registers that it must preserve loaded from `registers`, and stores them back. */
int32_t call_with(size_t a, size_t b, size_t c, size_t d, void *function, uint64_t registers[28]);
__asm__(".text\n"
        "call_with:\n"
        ".irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15\n push %\\r\n .endr\n"
        "sub $200, %rsp\n"
        "mov 312(%rsp), %rax\n"
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "movups %xmm\\n, 16 * \\n - 64(%rsp)\n movups (%rax), %xmm\\n\n add $16, %rax\n .endr\n"
        ".irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15\n mov (%rax), %\\r\n add $8, %rax\n .endr\n"
        "call *304(%rsp)\n"
        "mov 312(%rsp), %rcx\n"
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "movups %xmm\\n, (%rcx)\n movups 16 * \\n - 64(%rsp), %xmm\\n\n add $16, %rcx\n .endr\n"
        ".irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15\n mov %\\r, (%rcx)\n add $8, %rcx\n .endr\n"
        "add $200, %rsp\n"
        ".irp r, r15, r14, r13, r12, rdi, rsi, rbp, rbx\n pop %\\r\n .endr\n"
        "ret\n");

static int32_t watched(void *function, size_t a, size_t b, size_t c, size_t d) {
    uint64_t before[28], after[28];
    for (int i = 0; i < 28; i++) before[i] = after[i] = 0x0123456789abcdefu * (uint64_t)(i + 1);
    int32_t status = call_with(a, b, c, d, function, after);
    CHECK(!memcmp(before, after, sizeof before));
    return status;
}

struct share { castnet_task task; void *arguments; size_t thread, begin, end; };
static int shared_kernels;

static DWORD WINAPI work(void *argument) {
    struct share *s = argument;
    if (s->begin < s->end) watched((void *)s->task, (size_t)s->arguments, s->thread, s->begin, s->end);
    return 0;
}

static void parallel_for(void *context, castnet_task task, void *arguments, size_t count) {
    HANDLE threads[THREADS];
    struct share shares[THREADS];
    for (size_t t = 0; t < THREADS; t++) {
        shares[t] = (struct share){task, arguments, t, count * t / THREADS, count * (t + 1) / THREADS};
        CHECK((threads[t] = CreateThread(NULL, 0, work, &shares[t], 0, NULL)));
    }
    WaitForMultipleObjects(THREADS, threads, TRUE, INFINITE);
    for (size_t t = 0; t < THREADS; t++) CloseHandle(threads[t]);
    ++*(int *)context;
}
#endif

/* Appends the outputs to `file`, and spoils them so that the next run must write them again. */
static void save(const castnet_bundle *bundle, void **io, FILE *file) {
    for (size_t i = 0; i < bundle->io_count; i++) {
        size_t size = bundle->symbols[i].size;
        if (bundle->symbols[i].category != CASTNET_CATEGORY_OUTPUT) continue;
        CHECK(fwrite(io[i], 1, size, file) == size);
        memset(io[i], 0xff, size);
    }
}

static void exercise(const castnet_bundle *bundle, const void *weights, const char *inputs, const char *outputs) {
    FILE *in = fopen(inputs, "rb"), *out = fopen(outputs, "wb");
    char *memory = malloc(bundle->workspace_size + (THREADS - 1) * bundle->thread_workspace_size + CASTNET_ALIGNMENT);
    void *workspace = memory + -(uintptr_t)memory % CASTNET_ALIGNMENT, *io[MAX_IO];
    CHECK(in && out && bundle->io_count <= MAX_IO && (uintptr_t)weights % CASTNET_ALIGNMENT == 0);
    for (size_t i = 0; i < bundle->io_count; i++) {
        size_t size = bundle->symbols[i].size;
        io[i] = malloc(size);
        CHECK(bundle->symbols[i].category != CASTNET_CATEGORY_INPUT || fread(io[i], 1, size, in) == size);
    }
#ifdef _WIN32
    castnet_pool pool = {parallel_for, &shared_kernels};
    for (int threaded = 0; threaded < 2; threaded++) {
        size_t chosen = threaded ? (size_t)&pool : 0;
        CHECK(watched((void *)bundle->run, (size_t)weights, (size_t)io, (size_t)workspace, chosen) == CASTNET_OK);
        save(bundle, io, out);
    }
#endif
    size_t used = stack_used(bundle, weights, io, workspace);
    printf("%s: %d of %d bytes of stack\n", inputs, (int)used, (int)bundle->stack_size);
    CHECK(0 < used && used <= bundle->stack_size && bundle->stack_size < 8 * PAINTED_WORDS);
    save(bundle, io, out);
    CHECK(!fclose(in) && !fclose(out));
}

int main(void) {
#define EXERCISE(name) exercise(name##_bundle(), name##_weights, #name ".in", #name ".out");
    MODELS(EXERCISE)
#ifdef _WIN32
    CHECK(shared_kernels > 0);
#endif
    return 0;
}
