/* Bounded string operations, and sizes as text. */

#ifndef UCS_STRING_H_
#define UCS_STRING_H_

#include <ucs/datastruct/string_buffer.h>
#include <ucs/sys/math.h>

#include <string.h>

/* How "no limit" and "choose for me" are spelt, and the values that they parse to. */
#define UCS_NUMERIC_INF_STR "inf"
#define UCS_VALUE_AUTO_STR "auto"
#define UCS_MEMUNITS_INF SIZE_MAX
#define UCS_MEMUNITS_AUTO (SIZE_MAX - 1)
#define UCS_ULUNITS_INF (~0ul)
#define UCS_ULUNITS_AUTO (~1ul)

BEGIN_C_DECLS

/* generated from ucs/string.rs */

/** `vsnprintf`, without its result. */
void ucs_vsnprintf_safe(char *buf, size_t size, const char *fmt, va_list ap);

/** Copies what fits of `src` into the `len` bytes of `dst`, terminates it, and returns `dst`. */
char *ucs_strncpy_safe(char *dst, const char *src, size_t len);

/** As `ucs_strncpy_safe`, and fills the rest of `dest` with zeros. */
void ucs_strncpy_zero(char *dest, const char *src, size_t max);

/** Writes a size, such as `100`, `8K`, `inf` or `auto`, into `buf`, and returns `buf`. */
char *ucs_memunits_to_str(size_t value, char *buf, size_t max);

/** Writes a range such as `1K..4K`, or one size if its ends are equal, and returns `buf`. */
const char *ucs_memunits_range_str(size_t range_start, size_t range_end, char *buf, size_t max);

/**
 * Parses a size, `inf` or `auto` into the `size_t` at `dest`. Returns `UCS_ERR_INVALID_PARAM`
 * for anything else.
 */
ucs_status_t ucs_str_to_memunits(const char *buf, void *dest);

/** The index of `str` in a list that ends in null, or -1. */
ssize_t ucs_string_find_in_list(const char *str, const char **string_list, int case_sensitive);

/* end of generated part */

/** Formats into `buf`, cutting off what does not fit. The result is always terminated. */
void ucs_snprintf_safe(char *buf, size_t size, const char *format, ...) UCS_F_PRINTF(3, 4);

/** The same, and zeroes the rest of `buf`. */
void ucs_snprintf_zero(char *buf, size_t size, const char *format, ...) UCS_F_PRINTF(3, 4);

/**
 * Cuts `text`, in place, at the characters of `delimiters`. `count` arguments of type `char **`
 * follow, and each is given a piece, or null when none is left. Returns the rest, or null.
 */
char *ucs_string_split(char *text, const char *delimiters, int count, ...);

END_C_DECLS

#endif
