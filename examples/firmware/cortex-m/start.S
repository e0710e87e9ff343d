/* Start-up code for any Cortex-M. The console is semihosting, which needs QEMU or a debug probe. */

#define CPACR 0xe000ed88
#define CPACR_FPU_ON (15 << 20)

#define SYS_WRITEC 0x03
#define SYS_EXIT 0x18
#define EXIT_DONE 0x20026
#define EXIT_ERROR 0x20023

    .syntax unified
    .thumb

    .section .vectors, "a"
    .word stack_top, _start
    .rept 14
    .word fault
    .endr

    .text
    .global _start
    .thumb_func
_start:
#if defined __ARM_FP || defined __ARM_FEATURE_MVE
    /* Floating-point and Helium instructions trap until this is set. */
    ldr r0, =CPACR
    ldr r1, =CPACR_FPU_ON
    str r1, [r0]
    dsb
    isb
#endif

    ldr r0, =data_start
    ldr r1, =data_end
    ldr r2, =data_in_flash
    b 2f
1:  ldm r2!, {r3}
    stm r0!, {r3}
2:  cmp r0, r1
    blo 1b

    ldr r0, =bss_start
    ldr r1, =bss_end
    movs r3, #0
    b 2f
1:  stm r0!, {r3}
2:  cmp r0, r1
    blo 1b

    bl main
    ldr r1, =EXIT_DONE
    b exit

    .thumb_func
fault:
    ldr r1, =EXIT_ERROR
exit:
    movs r0, #SYS_EXIT
    bkpt 0xab
    b exit

    .global put_byte
    .thumb_func
put_byte:
    push {r0, lr}
    movs r0, #SYS_WRITEC
    mov r1, sp
    bkpt 0xab
    pop {r0, pc}
