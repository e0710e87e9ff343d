/* Code and constants stay in flash. ../boards gives the three addresses. */

ENTRY(_start)

MEMORY {
    vectors : ORIGIN = VECTORS, LENGTH = 1K
    flash : ORIGIN = FLASH, LENGTH = 4M - 1K
    ram : ORIGIN = RAM, LENGTH = 4M
}

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > vectors
    .text : { *(.text .text.*) } > flash
    .rodata : { *(.rodata .rodata.*) } > flash
    .data : ALIGN(4) {
        data_start = .;
        *(.data .data.*)
        . = ALIGN(4);
        data_end = .;
    } > ram AT > flash
    data_in_flash = LOADADDR(.data);
    .bss (NOLOAD) : ALIGN(8) {
        bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(8);
        bss_end = .;
        /* The stack holds the program's own frames, and the model's. */
        . += 16K;
        stack_top = .;
    } > ram
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .note.*) }
}
