/* What a test program may ask of the machine that it runs on. It has no C library. */
#include <stddef.h>
#include <stdint.h>

/* From the file "input" and to the file "output". Reading gives 0 at the end. */
int board_read(void *bytes, size_t count);
void board_write(const void *bytes, size_t count);

/* Timer ticks since the start, or 0 where there is no timer. It may interrupt, and so use stack. */
void board_start_timer(void);
uint64_t board_ticks(void);

/* A few megabytes that nothing else uses, aligned to 64 bytes. */
extern char board_memory[];

#if defined(__arm__) || defined(__riscv)
extern uint32_t board_stack_limit[];
#ifdef __riscv
#define BOARD_READ_STACK(pointer) __asm__ volatile("mv %0, sp" : "=r"(pointer))
#else
#define BOARD_READ_STACK(pointer) __asm__ volatile("mov %0, sp" : "=r"(pointer))
#endif
#endif

int main(void);
