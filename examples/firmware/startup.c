/* All that a Cortex-M4 needs before main. There is no C library. */
#include <stdint.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define AIRCR (*(volatile uint32_t *)0xE000ED0C)

extern uint32_t data_in_flash[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

/* Asks for a reset, at which QEMU's -no-reboot ends the run. */
static void stop(void) {
    for (;;) AIRCR = 0x05FA0004;
}

void reset(void) {
    CPACR |= 0xF << 20; /* The FPU is off after a reset. */
    __asm__ volatile("dsb; isb");
    const uint32_t *source = data_in_flash;
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? *source++ : 0;
    main();
    stop();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_top, reset, stop, stop};
