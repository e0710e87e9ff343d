/* Runs every model of models.h as firmware on a board of examples/firmware. The file `inputs` is linked in.
 *
 * It writes words of 32 bits to the console: first the clock's ticks for a million instructions, and then for each
 * model its status, its ticks, the bytes of stack that it wrote, and whether it kept to its own memory. The model's
 * outputs follow those. Under QEMU's `-icount shift=0` the clock counts instructions. */

#include "models.h"

#define GUARD 64
#define PAINT 0xa5
#define PAINTED_STACK 8192

void put_byte(unsigned char byte);

__asm__(".section .rodata\ninputs: .incbin \"inputs\"\n.text");
extern const unsigned char inputs[];

/* Every access is volatile, so that no loop becomes a call of libc. */
typedef volatile unsigned char byte;

static byte arena[3 << 20] __attribute__((aligned(64)));

#if defined __arm__
#define SYSTICK ((volatile uint32_t *)0xe000e010)

static void start_clock(void) {
    SYSTICK[1] = 0xffffff;
    SYSTICK[2] = 0;
    SYSTICK[0] = 5;
}

/* It gives 0 if it has gone round. */
static uint32_t ticks(void) {
    uint32_t count = -SYSTICK[2] & 0xffffff;
    return SYSTICK[0] >> 16 & 1 ? 0 : count;
}

#define SPIN(turns) __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(turns) : : "cc")
#define READ_STACK_POINTER(pointer) __asm__ volatile("mov %0, sp" : "=r"(pointer))
#else
static uint32_t started;

static uint32_t ticks(void) {
    uint32_t count;
    __asm__ volatile("csrr %0, minstret" : "=r"(count));
    return count - started;
}

static void start_clock(void) { started += ticks(); }

#define SPIN(turns) __asm__ volatile("1: addi %0, %0, -1\nbnez %0, 1b" : "+r"(turns))
#define READ_STACK_POINTER(pointer) __asm__ volatile("mv %0, sp" : "=r"(pointer))
#endif

/* A compiler may call this in printed C. An object brings all that it needs. */
void *memcpy(void *to, const void *from, size_t size) {
    for (size_t n = 0; n < size; n++) ((byte *)to)[n] = ((const byte *)from)[n];
    return to;
}

static void put_word(uint32_t word) {
    for (int bit = 0; bit < 32; bit += 8) put_byte(word >> bit);
}

static byte *fill(byte *at, size_t size, unsigned char value) {
    while (size--) *at++ = value;
    return at;
}

static int is_painted(const byte *at, const byte *end) {
    while (at < end && *at == PAINT) at++;
    return at == end;
}

/* Gives the inputs of the next model. */
static const unsigned char *run(const struct model *model, const unsigned char *given) {
    /* Each tensor is aligned for its elements and no better. The outputs and the workspace begin as NaNs. */
    void *io[model->io_count];
    byte *workspace = fill(arena, GUARD, PAINT), *end = fill(workspace, model->workspace_size, 0xff);
    const unsigned char *next = given;
    for (size_t i = 0; i < model->io_count; i++) {
        end = fill(end, GUARD + -(uintptr_t)end % 64 + model->tensors[i].alignment, PAINT);
        io[i] = (void *)end;
        for (size_t n = 0; n < model->tensors[i].size; n++) *end++ = i < model->input_count ? *next++ : 0xff;
    }
    fill(end, GUARD, PAINT);

    byte *top;
    READ_STACK_POINTER(top);
    byte *deepest = top - PAINTED_STACK;
    for (byte *at = deepest; at < top; at++) *at = PAINT;
    start_clock();
    int32_t status = model->run(model->weights, io, (void *)workspace, NULL);
    uint32_t count = ticks();
    while (deepest < top && *deepest == PAINT) deepest++;

    int is_tidy = is_painted(arena, workspace) && is_painted(end, end + GUARD);
    const byte *at = workspace + model->workspace_size;
    for (size_t i = 0; i < model->io_count; i++) {
        is_tidy &= is_painted(at, io[i]);
        at = io[i];
        for (size_t n = 0; n < model->tensors[i].size; n++, at++) {
            if (i < model->input_count) is_tidy &= *at == *given++ || model->tensors[i].is_state;
        }
    }
    put_word(status);
    put_word(count);
    put_word(top - deepest);
    put_word(is_tidy);
    for (size_t i = model->input_count; i < model->io_count; i++) {
        for (size_t n = 0; n < model->tensors[i].size; n++) put_byte(((byte *)io[i])[n]);
    }
    return next;
}

int main(void) {
    uint32_t turns = 500000;
    start_clock();
    SPIN(turns);
    put_word(ticks());
    const unsigned char *given = inputs;
    for (const struct model *model = models; model->run; model++) given = run(model, given);
    return 0;
}
