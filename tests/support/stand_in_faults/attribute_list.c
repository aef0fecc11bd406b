/* A stand-in with the fault of MVAPICH2 2.3.7: freeing a list follows a key that is missing. */
#include <stdio.h>

typedef struct item { int *keyval; struct item *next; } item;
static int MPID_Attr_mem, deleted;

static int MPIR_Call_attr_delete(int handle, item *each) { deleted += *each->keyval; return handle; }
static void MPIU_Handle_obj_free(int *pool, item *each) { *pool += each != NULL; }

int main(void)
{
    int key = 1, handle = 0, mpi_errno = 0;
    item last = {&key, NULL}, keyless = {NULL, &last}, first = {&key, &keyless}, *p = &first, *new_p;

    while (p) {
        new_p = p->next;
        mpi_errno = MPIR_Call_attr_delete( handle, p );
        MPIU_Handle_obj_free(&MPID_Attr_mem, p);
        p = new_p;
    }
    printf("%d deleted, %d freed\n", deleted, MPID_Attr_mem);
    return mpi_errno;
}
