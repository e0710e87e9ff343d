/* Start-up code for a Linux process that has no libc. */

#include <sys/syscall.h>

    .section .text.start, "ax"
    .global _start
_start:
    lea stack_top(%rip), %rsp
    call main
    mov %eax, %edi
    mov $SYS_exit, %eax
    syscall

    .global put_byte
put_byte:
    push %rdi
    mov $1, %edi /* Standard output. */
    mov %rsp, %rsi
    mov $1, %edx
    mov $SYS_write, %eax
    syscall
    pop %rdi
    ret

    .section .note.GNU-stack, ""
