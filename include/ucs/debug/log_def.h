/* Writing to the library's log. */

#ifndef UCS_LOG_DEF_H_
#define UCS_LOG_DEF_H_

#include <ucs/config/global_opts.h>

#include <stdarg.h>

/** Define this lower to compile the more talkative messages out. */
#ifndef UCS_MAX_LOG_LEVEL
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_LAST
#endif

BEGIN_C_DECLS

/* generated from ucs/log.rs */

/** Whether a message goes on to the next handler. */
typedef enum {
    UCS_LOG_FUNC_RC_STOP,
    UCS_LOG_FUNC_RC_CONTINUE,
} ucs_log_func_rc_t;

/**
 * Receives a message as a `printf` format and its arguments. It may run on any thread and inside
 * any call, so it must not call into UCP or UCT.
 */
typedef ucs_log_func_rc_t (*ucs_log_func_t)(const char *file,
                                                 unsigned int line,
                                                 const char *function,
                                                 ucs_log_level_t level,
                                                 const ucs_log_component_config_t *comp_conf,
                                                 const char *message,
                                                 va_list ap);

/**
 * Gives every message, the library's too, to `handler` before the earlier handlers and the log.
 * At most 32 can be pushed.
 */
void ucs_log_push_handler(ucs_log_func_t handler);

/** Removes the handler that was pushed last. */
void ucs_log_pop_handler(void);

/**
 * Logs a message if its component's level and file filter admit it, one line for each of its
 * own. A null `comp_conf` means the library's. A fatal message aborts the process.
 */
ucs_log_func_rc_t ucs_log_default_handler(const char *file,
                                               unsigned int line,
                                               const char *_function,
                                               ucs_log_level_t level,
                                               const ucs_log_component_config_t *comp_conf,
                                               const char *format,
                                               va_list ap);

/* end of generated part */

extern const char *ucs_log_level_names[];

/** Writes one message, whatever the component's level. */
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
    UCS_F_PRINTF(6, 7);

END_C_DECLS

#define ucs_log_component_is_enabled(level, component) \
    ((level) <= UCS_MAX_LOG_LEVEL && \
     ucs_unlikely((level) <= ((const ucs_log_component_config_t *)(component))->log_level))
#define ucs_log_is_enabled(level) \
    ucs_log_component_is_enabled(level, &ucs_global_opts.log_component)

/** Writes a `printf` format and its arguments, which are evaluated only if `level` is enabled. */
#define ucs_log_component(level, component, ...) \
    (ucs_log_component_is_enabled(level, component) \
         ? ucs_log_dispatch(__FILE__, __LINE__, __func__, (ucs_log_level_t)(level), component, \
                            __VA_ARGS__) \
         : (void)0)
#define ucs_log(level, ...) ucs_log_component(level, &ucs_global_opts.log_component, __VA_ARGS__)

#define ucs_error(...) ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...) ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...) ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...) ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...) ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...) ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)
#define ucs_trace_req(...) ucs_log(UCS_LOG_LEVEL_TRACE_REQ, __VA_ARGS__)
#define ucs_trace_data(...) ucs_log(UCS_LOG_LEVEL_TRACE_DATA, __VA_ARGS__)
#define ucs_trace_async(...) ucs_log(UCS_LOG_LEVEL_TRACE_ASYNC, __VA_ARGS__)
#define ucs_trace_func(format, ...) \
    ucs_log(UCS_LOG_LEVEL_TRACE_FUNC, "%s(" format ")", __func__ __VA_OPT__(,) __VA_ARGS__)
#define ucs_trace_poll(...) ucs_log(UCS_LOG_LEVEL_TRACE_POLL, __VA_ARGS__)

#endif
