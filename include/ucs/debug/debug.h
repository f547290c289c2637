/* Signals. */

#ifndef UCS_DEBUG_H_
#define UCS_DEBUG_H_

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* generated from ucs/debug.rs */

/** Has nothing to do, because the library handles no signal. */
void ucs_debug_disable_signal(int _signum);

/* end of generated part */

END_C_DECLS

#endif
