#include <fcntl.h>
#include <unistd.h>

#include "board.h"

char board_memory[64 << 20] __attribute__((aligned(64)));

int board_read(void *bytes, size_t count) {
    static int file;
    if (!file) file = open("input", O_RDONLY);
    return read(file, bytes, count) == (ssize_t)count;
}

void board_write(const void *bytes, size_t count) {
    static int file;
    if (!file) file = open("output", O_WRONLY);
    if (write(file, bytes, count) != (ssize_t)count) _exit(1);
}

void board_start_timer(void) {}

uint64_t board_ticks(void) { return 0; }
