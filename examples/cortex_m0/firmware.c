/* Classifies one digit on a bare Cortex-M0, and prints it and the stack's depth by semihosting. */
#include "digits.h"
#include "sample.h"

extern uint32_t data_load[], data_start[], data_end[], bss_end[], stack_top[];
static const uint32_t PAINT = 0xdeadbeef;
static digits_workspace work;
static uint8_t camera[digits_INPUTS];

static void semihost(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static __attribute__((noinline)) int classify(void) {
    memcpy(camera, sample, sizeof camera);
    return digits_predict(camera, &work);
}

void reset(void) {
    char depth[] = " 0000\n";
    volatile uint32_t *word;
    memcpy(data_start, data_load, (size_t)((char *)data_end - (char *)data_start));
    memset(data_end, 0, (size_t)((char *)bss_end - (char *)data_end));
    for (word = bss_end; (char *)word < (char *)stack_top - 64; word++) *word = PAINT;

    semihost(0x04, digits_label(classify()));

    for (word = bss_end; *word == PAINT; word++) {}
    for (int used = (char *)stack_top - (char *)word, at = 4; at > 0; at--)
        for (int unit = at == 4 ? 1000 : at == 3 ? 100 : at == 2 ? 10 : 1; used >= unit; used -= unit) depth[5 - at]++;
    semihost(0x04, depth);
    semihost(0x18, (const void *)0x20026);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*start)(void);
} vectors = {stack_top, reset};
