/* Starts a Cortex-M4 on QEMU's MPS2 AN386 board. A real board's SDK has a file for this. */
#include <stdint.h>
#include <stdlib.h>

void _start(void); /* newlib's, which calls main */

static void reset(void) {
  volatile uint32_t* const coprocessor_access = (volatile uint32_t*)0xE000ED88;
  *coprocessor_access |= 0xFu << 20; /* Turns on the floating-point unit. */
  __asm__ volatile("dsb; isb");
  _start();
}

static void fault(void) { _Exit(2); }

/* The linker puts it at address 0. */
__attribute__((section(".vectors"), used)) static const struct {
  uint32_t stack_top;
  void (*handlers[3])(void); /* reset, non-maskable interrupt, hard fault */
} vectors = {0x20400000, {reset, fault, fault}};
