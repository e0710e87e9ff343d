/* Start-up code for QEMU's aarch64 `virt` board, which enters at EL1 on one core. */

#define UART 0x09000000 /* A PL011. */
#define UART_FLAGS 0x18
#define UART_FULL_BIT 5
#define RAM 0x40000000
#define PSCI_SYSTEM_OFF 0x84000008

#define CPACR_FP_ON (3 << 20)
/* Attribute 0 is device memory, and attribute 1 normal memory with write-back caching. */
#define MAIR (0xff << 8)
/* Addresses of 32 bits, pages of 4 KB, cached and inner-shareable walks, and no upper half. */
#define TCR (32 | 1 << 8 | 1 << 10 | 3 << 12 | 1 << 23 | 2 << 30)
#define SCTLR_MMU_AND_CACHES (1 << 0 | 1 << 2 | 1 << 12)
#define SCTLR_CHECK_ALIGNMENT (1 << 1)

/* An entry of the table maps 1 GB. Devices are never executable, and RAM is inner-shareable. */
#define BLOCK (1 | 1 << 10)
#define DEVICE_BLOCK (BLOCK | 0 << 2 | 3 << 53)
#define NORMAL_BLOCK (BLOCK | 1 << 2 | 3 << 8)

    .section .text.start, "ax"
    .global _start
_start:
    /* Floating-point and NEON instructions trap until this is set. */
    mov x0, CPACR_FP_ON
    msr cpacr_el1, x0
    isb
    msr fpcr, xzr /* Round to nearest, and keep subnormal numbers. */

    /* While the MMU is off, all memory is device memory, where an unaligned access faults. */
    ldr x0, =MAIR
    msr mair_el1, x0
    ldr x0, =TCR
    msr tcr_el1, x0
    ldr x0, =identity_map
    msr ttbr0_el1, x0
    tlbi vmalle1
    ic iallu
    dsb nsh
    isb
    mrs x0, sctlr_el1
    mov x1, SCTLR_MMU_AND_CACHES
    orr x0, x0, x1
    bic x0, x0, SCTLR_CHECK_ALIGNMENT
    msr sctlr_el1, x0
    isb

    ldr x0, =bss_start
    ldr x1, =bss_end
    b 2f
1:  stp xzr, xzr, [x0], 16
2:  cmp x0, x1
    b.lo 1b

    ldr x0, =stack_top
    mov sp, x0
    bl main

    ldr x0, =PSCI_SYSTEM_OFF
    hvc 0
    b .

    .global put_byte
put_byte:
    mov x1, UART
1:  ldr w2, [x1, UART_FLAGS]
    tbnz w2, UART_FULL_BIT, 1b
    str w0, [x1]
    ret

    .section .rodata.identity_map, "a"
    .balign 64
identity_map:
    .quad DEVICE_BLOCK, RAM | NORMAL_BLOCK, 0, 0
