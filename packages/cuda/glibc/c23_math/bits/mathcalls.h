/* Not NVIDIA's: added by the abci recipe. glibc 2.41 declares C23's sinpi and cospi, and 2.42 also
 * rsqrt, in a way that contradicts this toolkit's own declarations. In CUDA sources, glibc's C23
 * functions are therefore left out. glibc reads this header once for each type, so it has no guard. */
#pragma GCC system_header

#ifdef __CUDACC__
#pragma push_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
#include_next <bits/mathcalls.h>
#pragma pop_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
#else
#include_next <bits/mathcalls.h>
#endif
