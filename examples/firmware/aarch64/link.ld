/* QEMU keeps the device tree at the start of RAM, which is 0x40000000. */
MEMORY { RAM : ORIGIN = 0x40200000, LENGTH = 1M }
INCLUDE sections.ld
