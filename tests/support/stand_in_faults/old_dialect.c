/* A stand-in with what the MPIs' sources do, and what gcc 10, 14 and 15 each stopped accepting.
 * It is compiled twice and linked, once with -DSECOND. */
int defined_in_a_header;

#ifndef SECOND
#include <stdint.h>

void *start_address = UINTPTR_MAX;
typedef int bool;

int main(void) { return not_declared(); }
#else
int not_declared(void) { return defined_in_a_header; }
#endif
