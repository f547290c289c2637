/* The bodies of the variadic exports, since stable Rust cannot call va_start. variadic.rs holds
 * their public names. */

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

typedef int log_handler_t(const char *file, unsigned line, const char *function, int level,
                          const void *component, const char *format, va_list arguments);

log_handler_t ucs_log_default_handler;
void ucs_string_buffer_vappendf(void *buffer, const char *format, va_list arguments);
void ucs_vsnprintf_safe(char *buffer, size_t size, const char *format, va_list arguments);

enum { LOG_LEVEL_FATAL = 0, LOG_STOP = 0, MAX_LOG_HANDLERS = 32 };

#pragma GCC visibility push(hidden)

/* log.rs pushes and pops them. */
log_handler_t *_Atomic rucx_log_handlers[MAX_LOG_HANDLERS];

void rucx_log_dispatch(const char *file, unsigned line, const char *function, int level,
                       const void *component, const char *format, ...)
{
    for (int index = MAX_LOG_HANDLERS - 1; index >= -1; index--) {
        log_handler_t *handler = index < 0 ? ucs_log_default_handler : rucx_log_handlers[index];
        if (handler) {
            va_list arguments;
            va_start(arguments, format);
            int verdict = handler(file, line, function, level, component, format, arguments);
            va_end(arguments);
            if (verdict == LOG_STOP) {
                return;
            }
        }
    }
}

void rucx_fatal_error_format(const char *file, unsigned line, const char *function,
                             const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ucs_log_default_handler(file, line, function, LOG_LEVEL_FATAL, NULL, format, arguments);
    va_end(arguments);
    abort();
}

void rucx_snprintf_safe(char *buffer, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ucs_vsnprintf_safe(buffer, size, format, arguments);
    va_end(arguments);
}

void rucx_snprintf_zero(char *buffer, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    memset(buffer, 0, size);
    ucs_vsnprintf_safe(buffer, size, format, arguments);
    va_end(arguments);
}

void rucx_string_buffer_appendf(void *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ucs_string_buffer_vappendf(buffer, format, arguments);
    va_end(arguments);
}

char *rucx_string_split(char *string, const char *delimiters, int count, ...)
{
    va_list tokens;
    va_start(tokens, count);
    while (count-- > 0) {
        *va_arg(tokens, char **) = strsep(&string, delimiters);
    }
    va_end(tokens);
    return string;
}
