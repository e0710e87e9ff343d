#include <stddef.h>
#include <stdint.h>

#if defined __BYTE_ORDER__ && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "castnet packs weights for a little-endian machine"
#endif

/* Floats must round as they are written. The tiles are unrolled and ordered already, and spill if that is redone. */
#if defined __clang__
#pragma STDC FP_CONTRACT OFF
#elif defined __GNUC__
#if !defined __OPTIMIZE__ && !defined CASTNET_UNOPTIMIZED
#pragma GCC optimize("O2") /* Otherwise each value of a tile would have its own place on the stack. */
#endif
#pragma GCC optimize("no-fast-math", "fp-contract=off", "no-tree-loop-distribute-patterns")
#pragma GCC optimize("no-tree-loop-vectorize") /* gcc 12 would get the least of many signed integers wrong. */
#if defined __arm__ || defined __riscv || defined __XTENSA__
#pragma GCC optimize("no-schedule-insns", "no-tree-reassoc", "no-tree-ter", "no-tree-vectorize")
#endif
#endif

#if defined __GNUC__
#define CN_INLINE static inline __attribute__((always_inline, unused))
#define CN_APART static __attribute__((noinline, unused))
#else
#define CN_INLINE static inline
#define CN_APART static
#endif

#if defined __clang__ && (defined __arm__ || defined __riscv)
#define CN_REPEAT(n, count) _Pragma("clang loop vectorize(disable) unroll(disable)") for (size_t n = count; n; n--)
#else
#define CN_REPEAT(n, count) for (size_t n = count; n; n--)
#endif
