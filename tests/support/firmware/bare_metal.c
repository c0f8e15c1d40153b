/* Start-up code for Cortex-M and RISC-V under QEMU. Files and the exit go through semihosting. */
#include "board.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, APPLICATION_EXIT = 0x20026, FAULTED = 99 };

static uintptr_t semihost(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c);

static void leave(int status) {
    for (;;) semihost(EXIT, APPLICATION_EXIT, status, 0);
}

__attribute__((aligned(4))) static void fault(void) { leave(FAULTED); }

int board_read(void *bytes, size_t count) {
    static uintptr_t file;
    if (!file) file = semihost(OPEN, (uintptr_t) "input", 1, 5);
    return !semihost(READ, file, (uintptr_t)bytes, count);
}

void board_write(const void *bytes, size_t count) {
    static uintptr_t file;
    if (!file) file = semihost(OPEN, (uintptr_t) "output", 5, 6);
    semihost(WRITE, file, (uintptr_t)bytes, count);
}

#ifdef __arm__

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)

static uintptr_t semihost(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t block[] = {a, b, c};
    register uintptr_t r0 __asm__("r0") = operation, *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static volatile uint32_t laps;

static void lap(void) { laps++; }

void board_start_timer(void) {
    SYSTICK_RELOAD = 0xFFFFFF;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7;
    while (!SYSTICK_VALUE) continue;
}

uint64_t board_ticks(void) {
    for (;;) {
        uint32_t before = laps, left = SYSTICK_VALUE;
        if (left && before == laps) return ((uint64_t)before << 24) + (0xFFFFFF - left);
    }
}

void start(void) {
    /* Left off otherwise, so that soft-float code which touches the FPU faults. */
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= 0xF << 20;
    __asm__ volatile("dsb; isb");
#endif
    leave(main());
}

extern char board_stack_top[];

__attribute__((section(".vectors"), used)) static const void *const vectors[16] = {
    board_stack_top, start, [2 ... 14] = fault, lap};

#else

static uintptr_t semihost(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t block[] = {a, b, c};
    register uintptr_t a0 __asm__("a0") = operation, *a1 __asm__("a1") = block;
    __asm__ volatile(".balign 16; .option push; .option norvc;"
                     "slli x0, x0, 0x1f; ebreak; srai x0, x0, 7; .option pop"
                     : "+r"(a0)
                     : "r"(a1)
                     : "memory");
    return a0;
}

void board_start_timer(void) {}

uint64_t board_ticks(void) {
    for (;;) {
        uint32_t high, low, again;
        __asm__ volatile("csrr %0, minstreth; csrr %1, minstret; csrr %2, minstreth"
                         : "=r"(high), "=r"(low), "=r"(again));
        if (high == again) return (uint64_t)high << 32 | low;
    }
}

void begin(void) {
    __asm__ volatile("csrw mtvec, %0" : : "r"(fault));
#ifdef FPU
    __asm__ volatile("csrs mstatus, %0" : : "r"(0x2000));
#endif
    leave(main());
}

__asm__(".section .vectors, \"ax\"; .globl start; start: la sp, board_stack_top; tail begin; .text");

#endif
