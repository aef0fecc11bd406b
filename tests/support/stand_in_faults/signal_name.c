/* A stand-in with the fault of MVAPICH2 up to 2.3.5: it takes a signal's name from a table. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    int number = SIGSEGV;
    puts(sys_siglist[number]);
    return 0;
}
