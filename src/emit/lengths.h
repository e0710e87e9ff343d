#ifndef CASTNET_LENGTHS_1
#define CASTNET_LENGTHS_1

/* The arithmetic of real lengths. Division rounds down, and a divisor below 1 counts as 1. */
static inline int64_t castnet_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t castnet_clamp(int64_t a, int64_t low, int64_t high) {
    return a > high ? high : castnet_max(a, low);
}
static inline int64_t castnet_quotient(int64_t a, int64_t b) { return b > 1 ? a / b - (a % b < 0) : a; }
static inline int64_t castnet_remainder(int64_t a, int64_t b) { return a - castnet_quotient(a, b) * castnet_max(b, 1); }

#endif
