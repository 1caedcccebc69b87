/* Fibers: stacks that take turns on one thread, switched without a system call. */
#ifndef TESS_TESTS_GPU_FIBER_H
#define TESS_TESTS_GPU_FIBER_H

/* Where a fiber that is not running left its stack. */
typedef struct tess_fiber {
  void *stack;
} tess_fiber;

/* A fiber that will start in `entry`, which never returns. It lasts as long as the process. */
tess_fiber tess_fiber_create(void (*entry)(void));

/* Leaves the running fiber in `from`, and goes on with `to`. */
void tess_fiber_switch(tess_fiber *from, const tess_fiber *to);

#endif
