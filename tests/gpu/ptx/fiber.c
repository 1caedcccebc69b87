/* Fibers for x86-64 and AArch64. A switch saves only what a callee has to preserve. */
#include "gpu/ptx/fiber.h"

#include <stdint.h>
#include <sys/mman.h>

#include "gpu/runtime/emulator.h"

#define SWITCH_FUNCTION(body)                \
  __asm__(                                   \
      ".pushsection .text\n"                 \
      ".p2align 4\n"                         \
      ".globl tess_fiber_switch\n"           \
      ".hidden tess_fiber_switch\n"          \
      ".type tess_fiber_switch, %function\n" \
      "tess_fiber_switch:\n" body ".popsection\n")

/* A new stack looks as if it had called the switch: FRAME_WORDS, one of them the way back. */
#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RETURN_WORD = 6 };
SWITCH_FUNCTION(
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "ret\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_WORD = 1 };
SWITCH_FUNCTION(
    "stp x29, x30, [sp, -160]!; stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]\n"
    "stp x23, x24, [sp, 48]; stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]\n"
    "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]\n"
    "stp d14, d15, [sp, 144]\n"
    "mov x2, sp; str x2, [x0]; ldr x2, [x1]; mov sp, x2\n"
    "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]\n"
    "ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]; ldp d8, d9, [sp, 96]\n"
    "ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]\n"
    "ldp x29, x30, [sp], 160\n"
    "ret\n");
#else
#error "The kernel emulator runs on x86-64 and AArch64."
#endif

enum { GUARD_BYTES = 64 << 10, STACK_BYTES = 256 << 10 };

tess_fiber tess_fiber_create(void (*entry)(void)) {
  char *base = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED || mprotect(base + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE)) {
    tess_emulator_refuse("there is no memory for a thread's stack");
  }
  /* Stacks that all began at a page's end would share a few cache sets. */
  static size_t made;
  const size_t stagger = made++ % 64 * 448;
  uintptr_t *frame = (uintptr_t *)(base + GUARD_BYTES + STACK_BYTES - stagger) - FRAME_WORDS;
  frame[RETURN_WORD] = (uintptr_t)entry;
  return (tess_fiber){frame};
}
