/* Start-up code for QEMU's RISC-V `virt` board, of 32 or 64 bits, which enters in machine mode on every hart. */

#define UART 0x10000000 /* A 16550. */
#define UART_STATUS 5
#define UART_READY 0x20
#define POWER 0x100000
#define POWER_OFF 0x5555
#define POWER_OFF_FAILED 0x13333

#define MSTATUS_FP_ON (1 << 13)

    .section .text.start, "ax"
    .global _start
_start:
    csrr t0, mhartid
    bnez t0, park

    lla t0, fault
    csrw mtvec, t0

#if defined __riscv_flen
    /* Floating-point instructions trap until this is set. */
    li t0, MSTATUS_FP_ON
    csrs mstatus, t0
    csrw fcsr, zero /* Round to nearest. */
#endif

    lla t0, bss_start
    lla t1, bss_end
    j 2f
1:  sw zero, (t0)
    addi t0, t0, 4
2:  bltu t0, t1, 1b

    lla sp, stack_top
    call main
    li t1, POWER_OFF
    j exit

    .balign 4
fault:
    li t1, POWER_OFF_FAILED
exit:
    li t0, POWER
    sw t1, (t0)
park:
    wfi
    j park

    .global put_byte
put_byte:
    li t0, UART
1:  lbu t1, UART_STATUS(t0)
    andi t1, t1, UART_READY
    beqz t1, 1b
    sb a0, (t0)
    ret
