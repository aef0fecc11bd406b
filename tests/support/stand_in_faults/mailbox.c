/* A stand-in with the fault of Open MPI 2.1.3 and 3.1.0. The receiver here is as quick as one can
 * be: it reads on as soon as a message is announced. The two comments are the recipe's anchors. */
#include <stdio.h>

static int slots[2] = {0, 99 /* left from an earlier round */}, received;

static void mca_btl_vader_fbox_set_header(int slot)
{
    slots[slot] = 1;
    while (slot < 2 && slots[slot++])
        received++;
}

int main(void)
{
    /* write out part of the header now */
    mca_btl_vader_fbox_set_header (0);

    slots[1] = 0;

    /* align the buffer */
    printf("%d received\n", received);
    return 0;
}
