/* Thread modes. */

#ifndef UCS_TYPE_THREAD_MODE_H
#define UCS_TYPE_THREAD_MODE_H

/* generated from ucs/types.rs only ucs_thread_mode_t */

/** Which threads may use an object. */
typedef enum {
    /** Only the thread that made it. */
    UCS_THREAD_MODE_SINGLE,
    /** Any thread, one at a time. */
    UCS_THREAD_MODE_SERIALIZED,
    /** Any number at once. */
    UCS_THREAD_MODE_MULTI,
    UCS_THREAD_MODE_LAST,
} ucs_thread_mode_t;

/* end of generated part */

/** What each mode is called. */
extern const char *ucs_thread_mode_names[];

#endif
