/* Not NVIDIA's: added by the abci recipe. From 2.26 on, glibc's header of this name uses the type
 * __float128, which the nvcc of CUDA 9 and earlier does not know. glibc leaves the type out for a
 * compiler that is old enough, so nvcc passes for one while that header is read. */
#pragma GCC system_header

#ifdef __CUDACC__
#include <features.h>
#pragma push_macro("__GNUC_PREREQ")
#undef __GNUC_PREREQ
#define __GNUC_PREREQ(major, minor) 0
#include_next <bits/floatn.h>
#pragma pop_macro("__GNUC_PREREQ")
#else
#include_next <bits/floatn.h>
#endif
