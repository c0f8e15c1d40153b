/* The command line defines VECTORS, CODE and RAM. QEMU loads every section where it belongs. */
ENTRY(start)
SECTIONS {
    .vectors VECTORS : { KEEP(*(.vectors)) }
    .text CODE : { *(.text .text.* .rodata .rodata.* .srodata .srodata.*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    board_stack_limit = RAM;
    board_stack_top = RAM + 32K;
    .data board_stack_top : { *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.* COMMON) }
    board_memory = ALIGN(64);
}
