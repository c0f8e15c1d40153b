/* Makes the calls that the input asks for. Each brings an image of memory, and gets it back. */
#include "board.h"

#define PAINT 0xC5C5C5C5u

static uint32_t *stack_at_call;

#ifdef BOARD_READ_STACK
#define BEFORE_CALL BOARD_READ_STACK(stack_at_call)
#else
#define BEFORE_CALL (void)stack_at_call
#endif

/* Defines `calls`. Its first entry calls nothing, which shows what measuring itself takes. */
#include "calls.h"

static uint64_t ticks_of(uint32_t number, int32_t *status) {
    uint64_t before = board_ticks();
    *status = calls[number](board_memory);
    return board_ticks() - before;
}

static uint32_t stack_of(uint32_t number, int32_t *status) {
#ifdef BOARD_READ_STACK
    uint32_t *top, *word;
    BOARD_READ_STACK(top);
    for (word = board_stack_limit; word < top; word++) *word = PAINT;
    *status = calls[number](board_memory);
    for (word = board_stack_limit; *word == PAINT && word < stack_at_call; word++) continue;
    return (char *)stack_at_call - (char *)word;
#else
    *status = calls[number](board_memory);
    return 0;
#endif
}

int main(void) {
    struct { uint32_t number, bytes, timed; } request;
    struct { int32_t status, unused; uint64_t measure; } answer;
    int has_timer = 0;
    while (board_read(&request, sizeof request)) {
        board_read(board_memory, request.bytes);
        if (request.timed) {
            if (!has_timer++) board_start_timer();
            uint64_t overhead = ticks_of(0, &answer.status);
            answer.measure = ticks_of(request.number, &answer.status) - overhead;
        } else {
            answer.measure = stack_of(request.number, &answer.status);
        }
        board_write(&answer, sizeof answer);
        board_write(board_memory, request.bytes);
    }
    return 0;
}
