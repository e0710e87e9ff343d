/* Plays one processor after another to the selectors of all.o, which has every level, and v4.o, which has that one. */

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "all.h"
#include "v4.h"

#define CHECK(condition) \
    do { if (!(condition)) { fprintf(stderr, "line %d: %s\n", __LINE__, #condition); exit(1); } } while (0)

struct processor {
    uint32_t leaves, leaf_1, extended, leaf_7_ebx, leaf_7_ecx, leaf_7_1, xcr0;
};

static struct processor played;
static int questions;

static void answer(int signal, siginfo_t *info, void *context) {
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    uint32_t leaf = (uint32_t)r[REG_RAX], subleaf = (uint32_t)r[REG_RCX];
    (void)signal, (void)info;
    questions++;
    r[REG_RAX] = r[REG_RBX] = r[REG_RCX] = r[REG_RDX] = 0;
    if (((unsigned char *)r[REG_RIP])[2] == 0x90) {
        CHECK(played.leaf_1 >> 27 & 1); /* Or else xgetbv would trap. */
        r[REG_RAX] = played.xcr0;
    } else if (leaf == 0) {
        r[REG_RAX] = played.leaves;
    } else if (leaf == 1) {
        r[REG_RCX] = played.leaf_1;
    } else if (leaf == 0x80000001) {
        r[REG_RCX] = played.extended;
    } else {
        CHECK(leaf == 7 && played.leaves >= 7);
        if (subleaf == 0) r[REG_RBX] = played.leaf_7_ebx, r[REG_RCX] = played.leaf_7_ecx;
        if (subleaf == 1) r[REG_RAX] = played.leaf_7_1;
    }
    r[REG_RIP] += 2;
}

/* Registers like those of some processors, with bits that do not matter among them. */
static const struct processor core_2 = {10, 0x0000e3bd, 0x001, 0, 0, 0, 0};
static const struct processor nehalem = {11, 0x0098e3bd, 0x001, 0, 0, 0, 0};
static const struct processor sandy_bridge = {13, 0x1fbae3ff, 0x001, 0, 0, 0, 0x07};
static const struct processor haswell = {13, 0x7ffafbff, 0x021, 0x000027ab, 0, 0, 0x07};
static const struct processor alder_lake = {32, 0x7ffafbff, 0x121, 0x239ca7eb, 0x98c007bc, 0x00400810, 0x207};
static const struct processor knights_landing = {13, 0x7ff8f3bf, 0x121, 0x1c0d23ab, 0x00000001, 0, 0xe7};
static const struct processor skylake = {22, 0x7ffefbff, 0x121, 0xd39ffffb, 0x00000008, 0, 0x2ff};
static const struct processor sapphire_rapids = {32, 0x7ffefbff, 0x121, 0xf3bfbffb, 0xfb417ffe, 0x00001c30, 0x602e7};

static int32_t level_of(struct processor processor) {
    played = processor;
    return all_limit_level(CASTNET_LEVEL_BEST);
}

static _Alignas(CASTNET_ALIGNMENT) unsigned char workspace[ALL_WORKSPACE_SIZE + V4_WORKSPACE_SIZE];
static int8_t x[ALL_IN_X0_LENGTH];
static int32_t y[ALL_OUT_Y0_LENGTH];

static void event(void *last, uint32_t kernel, uint32_t ended) {
    (void)ended;
    CHECK(kernel < ALL_KERNEL_COUNT);
    *(const char **)last = all_kernel_name(kernel);
}

int main(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    struct processor changed;
    const char *last = "";
    castnet_tracer tracer = {event, &last};
    void *io[] = {x, y};
    CHECK(!sigaction(SIGILL, &action, NULL));

    /* The first run asks, with its arguments kept, and no later call does. */
    played = nehalem;
    x[0] = 1;
    CHECK(all_run_traced(all_weights, io, workspace, NULL, &tracer) == CASTNET_OK && y[1] == -124 && questions > 0);
    CHECK(!strncmp(last, "matmul_int8", 11));
    questions = 0;
    CHECK(all_run(all_weights, io, workspace, NULL) == CASTNET_OK && all_level() == CASTNET_LEVEL_X86_64_V2 && !questions);

    y[1] = 7;
    CHECK(v4_run(v4_weights, io, workspace, NULL) == CASTNET_UNSUPPORTED_PROCESSOR && !v4_supported());
    CHECK(level_of(core_2) == CASTNET_LEVEL_NONE && !all_supported());
    CHECK(all_run(all_weights, io, workspace, NULL) == CASTNET_UNSUPPORTED_PROCESSOR && y[1] == 7);

    CHECK(level_of(sandy_bridge) == CASTNET_LEVEL_X86_64_V2);
    CHECK(level_of(haswell) == CASTNET_LEVEL_X86_64_V3);
    CHECK(level_of(knights_landing) == CASTNET_LEVEL_X86_64_V3);
    CHECK(level_of(alder_lake) == CASTNET_LEVEL_X86_64_V3_AVXVNNI);
    CHECK(level_of(skylake) == CASTNET_LEVEL_X86_64_V4);
    CHECK(level_of(sapphire_rapids) == CASTNET_LEVEL_X86_64_V4_VNNI);

    CHECK(all_limit_level(CASTNET_LEVEL_X86_64_V4) == CASTNET_LEVEL_X86_64_V4);
    CHECK(all_limit_level(CASTNET_LEVEL_X86_64_V3) == CASTNET_LEVEL_X86_64_V3 && all_level() == CASTNET_LEVEL_X86_64_V3);
    CHECK(v4_limit_level(CASTNET_LEVEL_BEST) == CASTNET_LEVEL_X86_64_V4);
    CHECK(v4_limit_level(CASTNET_LEVEL_X86_64_V3) == CASTNET_LEVEL_NONE);
    CHECK(all_limit_level(CASTNET_LEVEL_X86_64_V2) == CASTNET_LEVEL_X86_64_V2);
    CHECK(all_run(all_weights, io, workspace, NULL) == CASTNET_OK && y[1] == -124);

    /* A system or a hypervisor may hold back what the processor has. */
    changed = sapphire_rapids, changed.xcr0 = 0x07;
    CHECK(level_of(changed) == CASTNET_LEVEL_X86_64_V3_AVXVNNI);
    changed.xcr0 = 0x03;
    CHECK(level_of(changed) == CASTNET_LEVEL_X86_64_V2);
    changed = sapphire_rapids, changed.leaf_1 &= ~(1u << 27);
    CHECK(level_of(changed) == CASTNET_LEVEL_X86_64_V2);
    changed = sapphire_rapids, changed.leaves = 3;
    CHECK(level_of(changed) == CASTNET_LEVEL_X86_64_V2);
    return 0;
}
