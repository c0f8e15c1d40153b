/* Feeds recorded readings to the filter, and writes its estimates to the serial port. */
#include "tracker.h"

#define UART ((volatile uint32_t *)0x40004000)
enum { DATA, STATE, CONTROL, BAUD_DIVIDER = 4 };

static const float readings[] = {
#include "readings.inc"
};

static tracker_context context;
static _Alignas(16) char workspace[TRACKER_WORKSPACE_BYTES + 1];

static void put(char character) {
    while (UART[STATE] & 1) continue;
    UART[DATA] = character;
}

static void put_number(int32_t number) {
    if (number < 0) put('-'), number = -number;
    if (number >= 10) put_number(number / 10);
    put('0' + number % 10);
}

int main(void) {
    UART[BAUD_DIVIDER] = 16;
    UART[CONTROL] = 1;
    tracker_init(&context);
    for (size_t step = 0; step < sizeof readings / sizeof *readings; step++) {
        float estimate[2];
        if (tracker(&context, &readings[step], estimate, workspace) != TRACKER_OK) return 1;
        put_number(estimate[0] * 1e6f);
        put(' ');
        put_number(estimate[1] * 1e6f);
        put('\n');
    }
    return 0;
}
