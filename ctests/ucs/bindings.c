/* What Mercury, JUCX, libfabric and the Go bindings take from libucs. */
#include "expect.h"

#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/sys/string.h>

static char heard[4096];

static void hear(const char *who, const char *format, va_list arguments)
{
    strcat(heard, who);
    vsnprintf(heard + strlen(heard), sizeof(heard) - strlen(heard) - 8, format, arguments);
}

static ucs_log_func_rc_t stop(const char *file, unsigned line, const char *function,
                              ucs_log_level_t level, const ucs_log_component_config_t *component,
                              const char *format, va_list arguments)
{
    EXPECT(file && line && function && strcmp(component->name, "UCX") == 0);
    hear(ucs_log_level_names[level], format, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

static ucs_log_func_rc_t pass(const char *file, unsigned line, const char *function,
                              ucs_log_level_t level, const ucs_log_component_config_t *component,
                              const char *format, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)level, (void)component;
    hear("pass", format, arguments);
    return UCS_LOG_FUNC_RC_CONTINUE;
}

static void log_handlers(void)
{
    ucs_log_push_handler(stop);
    ucs_log_push_handler(pass);
    ucs_warn("<%d>", 1);
    ucs_log_pop_handler();
    ucs_info("<%d>", 2);
    EXPECT(ucs_global_opts_set_value("LOG_LEVEL", "info") == UCS_OK);
    ucs_info("<%d>", 3);
    EXPECT_TEXT(heard, "pass<1>WARN<1>INFO<3>");

    ucp_config_t *config;
    EXPECT(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    EXPECT(ucp_config_modify(config, "RNDV_THRESH", "100%n") != UCS_OK);
    EXPECT(strstr(heard, "ERROR") && strstr(heard, "100%n"));
    ucp_config_release(config);

    EXPECT(ucs_global_opts_set_value("LOG_LEVEL", "loud") == UCS_ERR_INVALID_PARAM);
    EXPECT(ucs_global_opts_set_value("HANDLE_ERRORS", "none") == UCS_OK);
    EXPECT(ucs_global_opts_set_value("TLS", "tcp") == UCS_ERR_NO_ELEM);
    ucs_log_pop_handler();
    heard[0] = '\0';
    ucs_info("to the log");
    EXPECT_TEXT(heard, "");
}

static void memory_types(void)
{
    char *base = (char *)0x70000000;
    ucs_memory_info_t info;
    EXPECT(ucs_memtype_cache_lookup(NULL, 0, NULL) == UCS_ERR_NO_ELEM);
    ucs_memtype_cache_update(base, 3 << 16, UCS_MEMORY_TYPE_ROCM, 7, 1);
    EXPECT(ucs_memtype_cache_lookup(base + 5, 10, &info) == UCS_OK);
    EXPECT(info.type == UCS_MEMORY_TYPE_ROCM && info.sys_dev == 7 && info.mem_flags == 1);
    EXPECT(info.base_address == base && info.alloc_length == 3 << 16);

    ucs_memtype_cache_remove(base + (1 << 16), 1 << 16);
    EXPECT(ucs_memtype_cache_lookup(base + (1 << 16), 1, &info) == UCS_ERR_NO_ELEM);
    EXPECT(ucs_memtype_cache_lookup(base + (2 << 16), 1, &info) == UCS_OK);
    EXPECT(ucs_memtype_cache_lookup(base, 3 << 16, &info) == UCS_OK);
    EXPECT(info.type == UCS_MEMORY_TYPE_UNKNOWN);
}

int main(void)
{
    log_handlers();
    memory_types();
    EXPECT_TEXT(ucs_thread_mode_names[UCS_THREAD_MODE_MULTI], "multi");
    EXPECT(ucs_string_find_in_list("CUDA", ucs_memory_type_names, 0) == UCS_MEMORY_TYPE_CUDA);
    EXPECT(ucs_string_find_in_list("CUDA", ucs_memory_type_names, 1) == -1);
    return 0;
}
