/* Lays a program out in the RAM that a board's link.ld declares. */

ENTRY(_start)

/* One segment that may be read, written and executed. */
PHDRS { all PT_LOAD FLAGS(7); }

SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.*) } > RAM :all
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > RAM
    .data : { *(.data .data.* .sdata .sdata.* .got .got.*) } > RAM
    .bss : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(16);
        bss_end = .;
        /* The stack holds the program's own frames, and the STACK_SIZE of the model's header. */
        . += 16K;
        stack_top = .;
    } > RAM
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.*) }
}
