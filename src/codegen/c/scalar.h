//! The operations of the vector IR on one lane. Integers have no sign, so they wrap, and an address is an integer too.

#if defined __GNUC__ && defined __ARM_FEATURE_DSP && defined __ARM_FEATURE_SIMD32
#define CN_DSP 1
#else
#define CN_DSP 0
#endif

#if defined __GNUC__ && defined __thumb__ && !defined __thumb2__
#define CN_THUMB1 1
#else
#define CN_THUMB1 0
#endif

#include <float.h>
#if defined __FAST_MATH__ || (defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__)
#error "this model needs exact floats: build this file with -fno-fast-math"
#elif FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2 || DBL_MANT_DIG != 53
#error "this model needs floats and doubles that round as in IEEE 754: on x86, build this file with -msse2 -mfpmath=sse"
#endif
typedef float cn_f32;
typedef double cn_f64;

#if defined __GNUC__
#define CN_ACCESS(name, stored, held, alignment) \
    typedef stored __attribute__((may_alias, aligned(alignment))) cn_stored_##name; \
    CN_INLINE held cn_load_##name(uintptr_t at) { return (held)*(const cn_stored_##name *)at; } \
    CN_INLINE void cn_store_##name(uintptr_t at, held x) { *(cn_stored_##name *)at = (stored)x; }
#else
#include <string.h>
#define CN_ACCESS(name, stored, held, alignment) \
    CN_INLINE held cn_load_##name(uintptr_t at) { stored x; memcpy(&x, (const void *)at, sizeof x); return (held)x; } \
    CN_INLINE void cn_store_##name(uintptr_t at, held x) { stored y = (stored)x; memcpy((void *)at, &y, sizeof y); }
#endif

//: i8 int8_t uint32_t 1; u8 uint8_t uint32_t 1; i16 int16_t uint32_t 2; u16 uint16_t uint32_t 2
//: i32 uint32_t uint32_t 4; word uint32_t uint32_t 1; i64 uint64_t uint64_t 4; f32 cn_f32 cn_f32 4; f64 cn_f64 cn_f64 4
CN_ACCESS($1, $2, $3, $4) /* cn_load_$1, cn_store_$1 */

/* The greater of two indices, of which the first may have wrapped below zero. */
CN_INLINE size_t cn_at_least(size_t x, size_t least) { return x < least || x > SIZE_MAX / 2 ? least : x; }

/* A task's arguments are its buffers. */
CN_APART void cn_share(const castnet_pool *pool, castnet_task task, uintptr_t *buffers, size_t count) {
    if (pool) pool->parallel_for(pool->context, task, buffers, count);
    else task(buffers, 0, 0, count);
}

//: 32; 64
CN_INLINE uint$1_t cn_shift_left_by_i$1(uint$1_t x, int n) { return x << n; }
CN_INLINE uint$1_t cn_shift_right_by_i$1(uint$1_t x, int n) { return x >> n; }
CN_INLINE uint$1_t cn_shift_right_signed_by_i$1(uint$1_t x, int n) { return (uint$1_t)((int$1_t)x >> n); }

//: 32; 64
CN_INLINE uint$1_t cn_shift_left_i$1(uint$1_t x, uint$1_t n) { return n < $1 ? x << (n % $1) : 0; }
CN_INLINE uint$1_t cn_shift_right_i$1(uint$1_t x, uint$1_t n) { return n < $1 ? x >> (n % $1) : 0; }
CN_INLINE uint$1_t cn_shift_right_signed_i$1(uint$1_t x, uint$1_t n) {
    return (uint$1_t)((int$1_t)x >> (n < $1 - 1 ? n : $1 - 1));
}

//: 32; 64
CN_INLINE uint$1_t cn_xor_i$1(uint$1_t x, uint$1_t y) { return x ^ y; }

//: 32; 64
CN_INLINE uint$1_t cn_div_i$1(uint$1_t x, uint$1_t y) { return (uint$1_t)((int$1_t)x / (int$1_t)y); }
CN_INLINE uint$1_t cn_rem_i$1(uint$1_t x, uint$1_t y) { return (uint$1_t)((int$1_t)x % (int$1_t)y); }
CN_INLINE uint$1_t cn_div_unsigned_i$1(uint$1_t x, uint$1_t y) { return x / y; }
CN_INLINE uint$1_t cn_rem_unsigned_i$1(uint$1_t x, uint$1_t y) { return x % y; }

//: i32 uint32_t int32_t; i64 uint64_t int64_t; f32 cn_f32 cn_f32; f64 cn_f64 cn_f64
CN_INLINE $2 cn_min_$1($2 x, $2 y) { $3 a = ($3)x, b = ($3)y, least = a < b ? a : b; return ($2)least; }
CN_INLINE $2 cn_max_$1($2 x, $2 y) { $3 a = ($3)x, b = ($3)y, most = a > b ? a : b; return ($2)most; }

//: i32 uint32_t int32_t; i64 uint64_t int64_t; f32 cn_f32 cn_f32; f64 cn_f64 cn_f64
CN_INLINE uint32_t cn_equal_$1($2 x, $2 y) { return x == y ? UINT32_MAX : 0; }
CN_INLINE uint32_t cn_not_equal_$1($2 x, $2 y) { return x != y ? UINT32_MAX : 0; }
CN_INLINE uint32_t cn_less_$1($2 x, $2 y) { return ($3)x < ($3)y ? UINT32_MAX : 0; }
CN_INLINE uint32_t cn_less_equal_$1($2 x, $2 y) { return ($3)x <= ($3)y ? UINT32_MAX : 0; }
CN_INLINE $2 cn_select_$1(uint32_t mask, $2 x, $2 y) { return mask ? x : y; }

//: 8; 16
CN_INLINE uint32_t cn_saturate_$1_i32(uint32_t x) {
#if defined __GNUC__ && defined __ARM_FEATURE_SAT && defined __OPTIMIZE__ && (defined __clang__ || __GNUC__ >= 10)
    return (uint32_t)__builtin_arm_ssat((int32_t)x, $1);
#else
    return cn_min_i32(cn_max_i32(x, (uint32_t)INT$1_MIN), INT$1_MAX);
#endif
}

CN_INLINE uint32_t cn_mul_fixed_i32(uint32_t x, uint32_t y) {
    return (uint32_t)((uint64_t)((int64_t)(int32_t)x * (int32_t)y + (INT32_C(1) << 30)) >> 31);
}

/* The upper word of x times twice y, rounded. */
CN_INLINE uint32_t cn_mul_fraction_i32(uint32_t x, uint32_t y) {
#if CN_DSP
    uint32_t twice = y << 1, result = x & (uint32_t)((int32_t)twice >> 31);
    __asm__("smmlar %0, %1, %2, %0" : "+r"(result) : "r"(x), "r"(twice));
    return result;
#elif CN_THUMB1
    uint32_t x1 = (uint32_t)((int32_t)x >> 16), x0 = x & 0xffff, y1 = y >> 16, y0 = y & 0xffff, middle = x1 * y0;
    uint32_t rest = x0 * y1 + (x0 * y0 >> 16) + (middle & 0x7fff) + 0x4000;
    return 2 * x1 * y1 + (uint32_t)((int32_t)middle >> 15) + (rest >> 15);
#else
    uint32_t twice = y << 1;
    uint64_t product = (uint64_t)((int64_t)(int32_t)x * (int64_t)twice);
    return (uint32_t)(product >> 32) + ((uint32_t)product >> 31);
#endif
}

//: signed int8_t sxtb16; unsigned uint8_t uxtb16
CN_INLINE uint32_t cn_low_bytes_$1_i32(uint32_t x) {
#if CN_DSP
    uint32_t halves;
    __asm__("$3 %0, %1" : "=r"(halves) : "r"(x));
    return halves;
#else
    return (uint16_t)($2)x | (uint32_t)($2)(x >> 16) << 16;
#endif
}
CN_INLINE uint32_t cn_high_bytes_$1_i32(uint32_t x) {
#if CN_DSP
    uint32_t halves;
    __asm__("$3 %0, %1, ror #8" : "=r"(halves) : "r"(x));
    return halves;
#else
    return cn_low_bytes_$1_i32(x >> 8);
#endif
}

CN_INLINE uint32_t cn_add_product_i32(uint32_t x, uint32_t y, uint32_t sum) {
#if CN_THUMB1 && defined __OPTIMIZE__
    /* An addition is nearly all that the upper registers can do, so they hold the sums. */
    __asm__("add %0, %1" : "+h"(sum) : "l"(x * y));
    return sum;
#else
    return sum + x * y;
#endif
}

CN_INLINE uint32_t cn_add_dot_pairs_i32(uint32_t x, uint32_t y, uint32_t sum) {
#if CN_DSP
    __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(x), "r"(y));
    return sum;
#else
#if defined __clang__
    __asm__("" : "+r"(x), "+r"(y)); /* clang 19 gets the sum wrong if it sees that these were bytes, and vectorizes. */
#endif
    return sum + (uint32_t)((int16_t)x * (int32_t)(int16_t)y) + (uint32_t)(((int32_t)x >> 16) * ((int32_t)y >> 16));
#endif
}
CN_INLINE uint32_t cn_dot_pairs_i32(uint32_t x, uint32_t y) { return cn_add_dot_pairs_i32(x, y, 0); }

//: 32; 64
typedef union { cn_f$1 number; uint$1_t bits; } cn_either$1;
CN_INLINE uint$1_t cn_bitcast_f$1(cn_f$1 x) { cn_either$1 both; both.number = x; return both.bits; }
CN_INLINE cn_f$1 cn_bitcast_i$1(uint$1_t x) { cn_either$1 both; both.bits = x; return both.number; }

//: 32 and &; 32 or |; 32 xor ^; 64 and &; 64 or |; 64 xor ^
CN_INLINE cn_f$1 cn_$2_f$1(cn_f$1 x, cn_f$1 y) { return cn_bitcast_i$1(cn_bitcast_f$1(x) $3 cn_bitcast_f$1(y)); }

CN_INLINE cn_f32 cn_mul_add_f32(cn_f32 x, cn_f32 y, cn_f32 z) {
#if defined __OPTIMIZE__ && (defined __FP_FAST_FMAF || (defined __clang__ && defined __ARM_FEATURE_FMA && __ARM_FP))
    return __builtin_fmaf(x, y, z);
#else
    cn_f32 product = x * y;
    return product + z;
#endif
}

CN_INLINE cn_f64 cn_mul_add_f64(cn_f64 x, cn_f64 y, cn_f64 z) {
    cn_f64 product = x * y;
    return product + z;
}

//: 32 32 0x1p31f; 32 64 0x1p63f; 64 32 0x1p31; 64 64 0x1p63
CN_INLINE uint$2_t cn_convert_f$1_i$2(cn_f$1 x) {
    return x > -$3 && x < $3 ? (uint$2_t)(int$2_t)x : (uint$2_t)INT$2_MIN;
}
CN_INLINE uint$2_t cn_convert_unsigned_f$1_i$2(cn_f$1 x) { return x > -1 && x < 2 * $3 ? (uint$2_t)x : 0; }

//: 32 0x1p23f; 64 0x1p52
/* From $2 on every float is whole, so adding that rounds. */
CN_INLINE cn_f$1 cn_round_f$1(cn_f$1 x) {
    uint$1_t sign = cn_bitcast_f$1(x) & ~(UINT$1_MAX >> 1);
    cn_f$1 size = cn_bitcast_i$1(cn_bitcast_f$1(x) ^ sign), shifted = size + $2, whole = shifted - $2;
    return size < $2 ? cn_bitcast_i$1(cn_bitcast_f$1(whole) | sign) : x;
}
CN_INLINE cn_f$1 cn_floor_f$1(cn_f$1 x) { cn_f$1 near = cn_round_f$1(x); return near > x ? near - 1 : near; }
CN_INLINE cn_f$1 cn_ceil_f$1(cn_f$1 x) { return -cn_floor_f$1(-x); }

//: 32 23; 64 52
/* The significand of a finite float that is not 0, with its leading 1 in bit $2, and its biased exponent. */
CN_INLINE uint$1_t cn_unpack_f$1(cn_f$1 x, int *exponent) {
    uint$1_t one = UINT$1_C(1) << $2, bits = cn_bitcast_f$1(x) << 1 >> 1;
    *exponent = (int)(bits >> $2);
    if (bits >= one) return bits % one + one;
    for (*exponent = 1; bits < one; bits <<= 1) --*exponent;
    return bits;
}

//: 32 23 127; 64 52 1023
#if defined __GNUC__ && defined __arm__ && defined __ARM_FP && (__ARM_FP & 4) && $1 == 32
CN_INLINE cn_f$1 cn_sqrt_f$1(cn_f$1 x) { __asm__("vsqrt.f32 %0, %0" : "+t"(x)); return x; }
#elif defined __wasm__
CN_INLINE cn_f$1 cn_sqrt_f$1(cn_f$1 x) { return $1 == 32 ? (cn_f$1)__builtin_sqrtf((float)x) : (cn_f$1)__builtin_sqrt(x); }
#else
/* There may be no C library. This finds one bit after another, and one more to round by. */
CN_APART cn_f$1 cn_sqrt_f$1(cn_f$1 x) {
    int exponent;
    uint$1_t rest, root = 0, bit;
    if (x < 0) return cn_bitcast_i$1(UINT$1_MAX >> 1);
    if (x == 0 || x - x != 0) return x;
    rest = cn_unpack_f$1(x, &exponent);
    exponent += $3;
    rest <<= 1 + exponent % 2;
    for (bit = UINT$1_C(2) << $2; bit; bit >>= 1, rest <<= 1) {
        if (2 * root + bit <= rest) rest -= 2 * root + bit, root += bit;
    }
    return cn_bitcast_i$1(((uint$1_t)(exponent / 2 - 1) << $2) + (root + 1) / 2);
}
#endif

//: 32 23 127; 64 52 1023
#if CN_THUMB1
/* The compiler's own division holds absolute addresses, which a stream cannot. */
CN_APART cn_f$1 cn_div_f$1(cn_f$1 x, cn_f$1 y) {
    uint$1_t top = ~(UINT$1_MAX >> 1), infinity = (uint$1_t)(2 * $3 + 1) << $2, bits = cn_bitcast_f$1(y);
    uint$1_t sign = (cn_bitcast_f$1(x) ^ bits) & top, above, below, quotient = 0;
    int exponent, other, count = $2 + 2;
    if (y != y) return y;
    if (y == 0 || y - y != 0) return x * cn_bitcast_i$1(bits ^ infinity);
    if (x == 0 || x - x != 0) return bits & top ? -x : x;
    above = cn_unpack_f$1(x, &exponent);
    below = cn_unpack_f$1(y, &other);
    exponent += $3 - other;
    if (above < below) above <<= 1, exponent--;
    if (exponent > 2 * $3) return cn_bitcast_i$1(sign | infinity);
    if (exponent < 1) count -= 1 - exponent, exponent = 1;
    for (; count > 0; count--, above <<= 1) {
        quotient <<= 1;
        if (above >= below) above -= below, quotient++;
    }
    if (above || quotient & 2) quotient++;
    return cn_bitcast_i$1(sign | (((uint$1_t)(exponent - 1) << $2) + quotient / 2));
}
#else
CN_INLINE cn_f$1 cn_div_f$1(cn_f$1 x, cn_f$1 y) { return x / y; }
#endif
