/* Choosing among the tables that a file of kernels/isa exports, one for each instruction set. */
#ifndef LT_KERNELS_DISPATCH_H
#define LT_KERNELS_DISPATCH_H

#include "base/cpu.h"

/* The address of the table for `isa`. Only the tables of this architecture need to exist. */
#if defined(__x86_64__)
#define LT_FOR_ISA(isa, portable, avx2, avx512, neon)                                                        \
  ((isa) == LT_ISA_AVX512 ? &(avx512) : (isa) == LT_ISA_AVX2 ? &(avx2) : &(portable))
#elif defined(__aarch64__)
#define LT_FOR_ISA(isa, portable, avx2, avx512, neon) ((isa) == LT_ISA_NEON ? &(neon) : &(portable))
#else
#define LT_FOR_ISA(isa, portable, avx2, avx512, neon) ((void)(isa), &(portable))
#endif

#endif
