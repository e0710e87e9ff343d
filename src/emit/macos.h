#ifndef CASTNET_MACOS_1
#define CASTNET_MACOS_1
/* As in <sys/sysctl.h>, which does not compile where a program asks for POSIX alone. */
int sysctlbyname(const char *, void *, size_t *, void *, size_t);

/* Before Darwin 21.3 (macOS 12.2), a signal could corrupt AVX-512's mask registers. An object cannot ask for that. */
static inline int castnet_macos_allows_avx512(void) {
    char release[32] = {0};
    const char *digit = release;
    int has_avx512 = 0, major = 0, minor = 0;
    size_t flag_size = sizeof has_avx512, release_size = sizeof release - 2;
    sysctlbyname("hw.optional.avx512f", &has_avx512, &flag_size, NULL, 0);
    sysctlbyname("kern.osrelease", release, &release_size, NULL, 0);
    for (; *digit >= '0' && *digit <= '9'; digit++) major = 10 * major + (*digit - '0');
    for (digit++; *digit >= '0' && *digit <= '9'; digit++) minor = 10 * minor + (*digit - '0');
    return has_avx512 && (major > 21 || (major == 21 && minor >= 3));
}
#endif
