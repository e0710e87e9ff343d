//! The operations of the vector IR on four lanes. They are right wherever gcc or clang builds them, and fast with Helium
//! and with WebAssembly's SIMD128. A load gives zeros in the lanes that it leaves out. No predicate is written as a
//! number, which gcc 12 miscompiles.

#if !defined __GNUC__
#error "this file was printed for vectors, which need gcc or clang: print it without --cpu and --target"
#elif defined __ARM_FEATURE_MVE
#include <arm_mve.h>
#elif defined __wasm_simd128__
#include <wasm_simd128.h>
#endif
typedef uint32_t cn_i32x4 __attribute__((vector_size(16)));
typedef int32_t cn_s32x4 __attribute__((vector_size(16)));
#define CN_EACH(type, f, x, y) (type){f(x[0], y[0]), f(x[1], y[1]), f(x[2], y[2]), f(x[3], y[3])}
CN_INLINE cn_i32x4 cn_splat_i32x4(uint32_t x) { return (cn_i32x4){x, x, x, x}; }
CN_INLINE cn_i32x4 cn_lane_numbers_i32x4(void) { return (cn_i32x4){0, 1, 2, 3}; }
CN_INLINE cn_i32x4 cn_xor_i32x4(cn_i32x4 x, cn_i32x4 y) { return x ^ y; }
CN_INLINE cn_i32x4 cn_select_i32x4(cn_i32x4 mask, cn_i32x4 x, cn_i32x4 y) { return (mask & x) | (~mask & y); }
CN_INLINE cn_i32x4 cn_swap_lanes_by_i32x4(cn_i32x4 x, int n) { return (cn_i32x4){x[n], x[1 ^ n], x[2 ^ n], x[3 ^ n]}; }

//: i8 int8_t b s32; u8 uint8_t b u32; i16 int16_t h s32; u16 uint16_t h u32; i32 uint32_t w u32
typedef $2 cn_four_$1 __attribute__((vector_size(4 * sizeof($2))));
CN_INLINE uint32_t cn_lane_$1(uintptr_t at, int lane, int lanes, ptrdiff_t step) {
    $2 x = 0;
    if (lane < lanes) __builtin_memcpy(&x, (const void *)(at + (uintptr_t)(lane * step) * sizeof x), sizeof x);
    return (uint32_t)x;
}
CN_INLINE cn_i32x4 cn_load_$1x4(uintptr_t at, int lanes, ptrdiff_t step) {
    cn_four_$1 four;
#ifdef __ARM_FEATURE_MVE
    if (step == 1 && lanes == 4) return (cn_i32x4)vldr$3q_$4((const $2 *)at);
    if (step == 1) return (cn_i32x4)vldr$3q_z_$4((const $2 *)at, vctp32q((uint32_t)lanes));
#endif
    if (step == 0) return cn_splat_i32x4(cn_lane_$1(at, 0, 1, 0));
    if (step != 1 || lanes != 4) {
        return (cn_i32x4){cn_lane_$1(at, 0, lanes, step), cn_lane_$1(at, 1, lanes, step),
                          cn_lane_$1(at, 2, lanes, step), cn_lane_$1(at, 3, lanes, step)};
    }
    __builtin_memcpy(&four, (const void *)at, sizeof four);
    return __builtin_convertvector(four, cn_i32x4);
}

//: u8 uint8_t b; u16 uint16_t h; i32 uint32_t w
CN_INLINE void cn_put_$1(uintptr_t at, int lane, int lanes, ptrdiff_t step, cn_i32x4 x) {
    $2 low = ($2)x[lane];
    if (lane < lanes) __builtin_memcpy((void *)(at + (uintptr_t)(lane * step) * sizeof low), &low, sizeof low);
}
CN_INLINE void cn_store_$1x4(uintptr_t at, int lanes, ptrdiff_t step, cn_i32x4 x) {
    if (step == 1) {
#ifdef __ARM_FEATURE_MVE
        if (lanes == 4) vstr$3q_u32(($2 *)at, (uint32x4_t)x);
        else vstr$3q_p_u32(($2 *)at, (uint32x4_t)x, vctp32q((uint32_t)lanes));
        return;
#else
        cn_four_$1 four = __builtin_convertvector(x, cn_four_$1);
        if (lanes == 4) { __builtin_memcpy((void *)at, &four, sizeof four); return; }
#endif
    }
    cn_put_$1(at, 0, lanes, step, x), cn_put_$1(at, 1, lanes, step, x);
    cn_put_$1(at, 2, lanes, step, x), cn_put_$1(at, 3, lanes, step, x);
}

/* Words that need not be aligned are bytes to Helium. */
CN_INLINE cn_i32x4 cn_load_wordx4(uintptr_t at, int lanes, ptrdiff_t step) {
#ifdef __ARM_FEATURE_MVE
    if (step == 1 && lanes == 4) return (cn_i32x4)vldrbq_u8((const uint8_t *)at);
    if (step == 1) return (cn_i32x4)vldrbq_z_u8((const uint8_t *)at, vctp8q((uint32_t)(4 * lanes)));
#endif
    return cn_load_i32x4(at, lanes, step);
}
CN_INLINE void cn_store_wordx4(uintptr_t at, int lanes, ptrdiff_t step, cn_i32x4 x) {
#ifdef __ARM_FEATURE_MVE
    if (step == 1 && lanes == 4) { vstrbq_u8((uint8_t *)at, (uint8x16_t)x); return; }
    if (step == 1) { vstrbq_p_u8((uint8_t *)at, (uint8x16_t)x, vctp8q((uint32_t)(4 * lanes))); return; }
#endif
    cn_store_i32x4(at, lanes, step, x);
}

CN_INLINE int cn_any_i32x4(cn_i32x4 mask) {
#ifdef __wasm_simd128__
    return wasm_v128_any_true((v128_t)mask);
#else
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

CN_INLINE cn_i32x4 cn_shift_left_by_i32x4(cn_i32x4 x, int n) { return x << n; }
CN_INLINE cn_i32x4 cn_shift_right_by_i32x4(cn_i32x4 x, int n) { return x >> n; }
CN_INLINE cn_i32x4 cn_shift_right_signed_by_i32x4(cn_i32x4 x, int n) { return (cn_i32x4)((cn_s32x4)x >> n); }

//: shift_left u32 uint32x4_t +; shift_right u32 uint32x4_t -; shift_right_signed s32 int32x4_t -
CN_INLINE cn_i32x4 cn_$1_i32x4(cn_i32x4 x, cn_i32x4 n) {
#ifdef __ARM_FEATURE_MVE
    return (cn_i32x4)vshlq_$2(($3)x, $4(int32x4_t)vminq_u32((uint32x4_t)n, (uint32x4_t)cn_splat_i32x4(32)));
#else
    return CN_EACH(cn_i32x4, cn_$1_i32, x, n);
#endif
}

//: min <; max >
CN_INLINE cn_i32x4 cn_$1_i32x4(cn_i32x4 x, cn_i32x4 y) {
#ifdef __ARM_FEATURE_MVE
    return (cn_i32x4)v$1q_s32((int32x4_t)x, (int32x4_t)y);
#else
    return cn_select_i32x4((cn_i32x4)((cn_s32x4)x $2 (cn_s32x4)y), x, y);
#endif
}

//: 8; 16
CN_INLINE cn_i32x4 cn_saturate_$1_i32x4(cn_i32x4 x) {
    return cn_min_i32x4(cn_max_i32x4(x, cn_splat_i32x4((uint32_t)INT$1_MIN)), cn_splat_i32x4(INT$1_MAX));
}

//: equal ==; not_equal !=; less <; less_equal <=
CN_INLINE cn_i32x4 cn_$1_i32x4(cn_i32x4 x, cn_i32x4 y) { return (cn_i32x4)((cn_s32x4)x $2 (cn_s32x4)y); }

CN_INLINE cn_i32x4 cn_mul_fixed_i32x4(cn_i32x4 x, cn_i32x4 y) {
#if defined __wasm_simd128__
    v128_t half = wasm_i64x2_splat(1 << 30);
    v128_t low = wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4((v128_t)x, (v128_t)y), half);
    v128_t high = wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4((v128_t)x, (v128_t)y), half);
    return (cn_i32x4)wasm_i32x4_shuffle(wasm_u64x2_shr(low, 31), wasm_u64x2_shr(high, 31), 0, 2, 4, 6);
#else
    return CN_EACH(cn_i32x4, cn_mul_fixed_i32, x, y);
#endif
}
CN_INLINE cn_i32x4 cn_mul_fraction_i32x4(cn_i32x4 x, cn_i32x4 y) {
#ifdef __ARM_FEATURE_MVE
    return (cn_i32x4)vqrdmulhq_s32((int32x4_t)x, (int32x4_t)y);
#else
    return cn_mul_fixed_i32x4(x, y);
#endif
}

CN_INLINE uint32_t cn_add_dot_across_i32x4(cn_i32x4 x, cn_i32x4 y, uint32_t sum) {
#ifdef __ARM_FEATURE_MVE
    return (uint32_t)vmladavaq_s8((int32_t)sum, (int8x16_t)x, (int8x16_t)y);
#else
    for (int i = 0; i < 16; i++) sum += (uint32_t)((int8_t)(x[i / 4] >> i % 4 * 8) * (int8_t)(y[i / 4] >> i % 4 * 8));
    return sum;
#endif
}

typedef uint16_t cn_halves_unsigned __attribute__((vector_size(16)));
typedef int16_t cn_halves_signed __attribute__((vector_size(16)));

//: signed; unsigned
CN_INLINE cn_i32x4 cn_high_bytes_$1_i32x4(cn_i32x4 x) { return (cn_i32x4)((cn_halves_$1)x >> 8); }
CN_INLINE cn_i32x4 cn_low_bytes_$1_i32x4(cn_i32x4 x) {
    return cn_high_bytes_$1_i32x4((cn_i32x4)((cn_halves_unsigned)x << 8));
}

//: add +; sub -; mul *
CN_INLINE cn_i32x4 cn_$1_pairs_i32x4(cn_i32x4 x, cn_i32x4 y) {
    return (cn_i32x4)((cn_halves_unsigned)x $2 (cn_halves_unsigned)y);
}

CN_INLINE cn_i32x4 cn_dot_pairs_i32x4(cn_i32x4 x, cn_i32x4 y) {
#ifdef __wasm_simd128__
    return (cn_i32x4)wasm_i32x4_dot_i16x8((v128_t)x, (v128_t)y);
#else
    return CN_EACH(cn_i32x4, cn_dot_pairs_i32, x, y);
#endif
}
CN_INLINE cn_i32x4 cn_add_dot_pairs_i32x4(cn_i32x4 x, cn_i32x4 y, cn_i32x4 sum) { return sum + cn_dot_pairs_i32x4(x, y); }

typedef cn_f32 cn_f32x4 __attribute__((vector_size(16)));
CN_INLINE cn_f32x4 cn_splat_f32x4(cn_f32 x) { return (cn_f32x4){x, x, x, x}; }
CN_INLINE cn_f32x4 cn_bitcast_i32x4(cn_i32x4 x) { return (cn_f32x4)x; }
CN_INLINE cn_i32x4 cn_bitcast_f32x4(cn_f32x4 x) { return (cn_i32x4)x; }
CN_INLINE cn_f32x4 cn_load_f32x4(uintptr_t at, int lanes, ptrdiff_t step) { return (cn_f32x4)cn_load_i32x4(at, lanes, step); }
CN_INLINE void cn_store_f32x4(uintptr_t at, int lanes, ptrdiff_t step, cn_f32x4 x) {
    cn_store_i32x4(at, lanes, step, (cn_i32x4)x);
}
CN_INLINE cn_f32x4 cn_select_f32x4(cn_i32x4 mask, cn_f32x4 x, cn_f32x4 y) {
    return (cn_f32x4)cn_select_i32x4(mask, (cn_i32x4)x, (cn_i32x4)y);
}
CN_INLINE cn_f32x4 cn_swap_lanes_by_f32x4(cn_f32x4 x, int n) { return (cn_f32x4)cn_swap_lanes_by_i32x4((cn_i32x4)x, n); }
CN_INLINE cn_f32x4 cn_even_lanes_f32x4(cn_f32x4 x, cn_f32x4 y) { return (cn_f32x4){x[0], x[2], y[0], y[2]}; }
CN_INLINE cn_f32x4 cn_odd_lanes_f32x4(cn_f32x4 x, cn_f32x4 y) { return (cn_f32x4){x[1], x[3], y[1], y[3]}; }
CN_INLINE cn_f32x4 cn_div_f32x4(cn_f32x4 x, cn_f32x4 y) { return x / y; }
CN_INLINE cn_f32x4 cn_mul_add_f32x4(cn_f32x4 x, cn_f32x4 y, cn_f32x4 z) { cn_f32x4 product = x * y; return product + z; }
CN_INLINE cn_f32x4 cn_convert_i32x4_f32x4(cn_i32x4 x) { return __builtin_convertvector((cn_s32x4)x, cn_f32x4); }

//: and &; or |; xor ^
CN_INLINE cn_f32x4 cn_$1_f32x4(cn_f32x4 x, cn_f32x4 y) { return (cn_f32x4)((cn_i32x4)x $2 (cn_i32x4)y); }

//: equal ==; not_equal !=; less <; less_equal <=
CN_INLINE cn_i32x4 cn_$1_f32x4(cn_f32x4 x, cn_f32x4 y) { return (cn_i32x4)(x $2 y); }

//: min <; max >
CN_INLINE cn_f32x4 cn_$1_f32x4(cn_f32x4 x, cn_f32x4 y) {
#ifdef __wasm_simd128__
    return (cn_f32x4)wasm_f32x4_p$1((v128_t)y, (v128_t)x);
#else
    return cn_select_f32x4((cn_i32x4)(x $2 y), x, y);
#endif
}

//: sqrt sqrt; floor floor; ceil ceil; round nearest
CN_INLINE cn_f32x4 cn_$1_f32x4(cn_f32x4 x) {
#ifdef __wasm_simd128__
    return (cn_f32x4)wasm_f32x4_$2((v128_t)x);
#else
    return (cn_f32x4){cn_$1_f32(x[0]), cn_$1_f32(x[1]), cn_$1_f32(x[2]), cn_$1_f32(x[3])};
#endif
}

CN_INLINE cn_i32x4 cn_convert_f32x4_i32x4(cn_f32x4 x) {
#ifdef __wasm_simd128__
    return (cn_i32x4)wasm_i32x4_trunc_sat_f32x4((v128_t)x);
#else
    return (cn_i32x4){cn_convert_f32_i32(x[0]), cn_convert_f32_i32(x[1]), cn_convert_f32_i32(x[2]), cn_convert_f32_i32(x[3])};
#endif
}
