/* The timeout of a call that blocks. The blocked thread cannot keep it, so another thread does. */
#ifndef TESS_COMM_LINK_DEADLINE_H
#define TESS_COMM_LINK_DEADLINE_H

typedef struct tess_deadline tess_deadline;

tess_deadline *tess_deadline_create(void);
void tess_deadline_free(tess_deadline *deadline);

/* If it is not cleared within `seconds`, the job ends as on a fault of the calling thread's, saying
 * that it waited for `what`. */
void tess_deadline_set(tess_deadline *deadline, double seconds, const char *what);
void tess_deadline_clear(tess_deadline *deadline);

#endif
