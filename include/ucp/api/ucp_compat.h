/* UCP's older calls. They still work; new programs use the `_nbx` calls of `ucp.h`. */

#ifndef UCP_COMPAT_H_
#define UCP_COMPAT_H_

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/* generated from ucp/types/compat.rs ucp/compat/objects.rs ucp/compat/messages.rs ucp/compat/rma.rs ucp/compat/atomics.rs */

typedef struct ucp_listener_accept_handler ucp_listener_accept_handler_t;

/** The atomics that return nothing. */
typedef enum {
    UCP_ATOMIC_POST_OP_ADD,
    UCP_ATOMIC_POST_OP_AND,
    UCP_ATOMIC_POST_OP_OR,
    UCP_ATOMIC_POST_OP_XOR,
    UCP_ATOMIC_POST_OP_LAST,
} ucp_atomic_post_op_t;

/** The atomics that return the old value. */
typedef enum {
    UCP_ATOMIC_FETCH_OP_FADD,
    UCP_ATOMIC_FETCH_OP_SWAP,
    UCP_ATOMIC_FETCH_OP_CSWAP,
    UCP_ATOMIC_FETCH_OP_FAND,
    UCP_ATOMIC_FETCH_OP_FOR,
    UCP_ATOMIC_FETCH_OP_FXOR,
    UCP_ATOMIC_FETCH_OP_LAST,
} ucp_atomic_fetch_op_t;

/** How `ucp_ep_close_nb` treats what is in flight. */
enum ucp_ep_close_mode {
    /** Cancels it. */
    UCP_EP_CLOSE_MODE_FORCE = 0,
    /** Waits for it. */
    UCP_EP_CLOSE_MODE_FLUSH = 1,
};

/** An accept callback with its argument. */
struct ucp_listener_accept_handler {
    ucp_listener_accept_callback_t cb;
    void *arg;
};

/** Whether a request has ended. */
int ucp_request_is_completed(void *request);

/** As `ucp_request_free`, but the callback of a pending request still runs. */
void ucp_request_release(void *request);

/** The same as `ucp_tag_recv_request_test`. */
ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info);

/** A request from the worker's pool that has already ended, or null. Free it as any other. */
void *ucp_request_alloc(ucp_worker_h worker);

/** Closes an endpoint, forcibly for `UCP_EP_CLOSE_MODE_FORCE`. See `ucp_ep_close_nbx`. */
ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned int mode);

/** Closes an endpoint gracefully. See `ucp_ep_close_nbx`. */
ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep);

/** Closes an endpoint gracefully, and progresses until that is done. */
void ucp_ep_destroy(ucp_ep_h ep);

/** Changes an endpoint's error handler, user data or name. Returns null or an error. */
ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params);

/** Gives a worker's address. See `ucp_worker_query`. */
ucs_status_t ucp_worker_get_address(ucp_worker_h worker,
                                    ucp_address_t **address_p,
                                    size_t *address_length_p);

/** Sets a handler that sees only whole data. See `ucp_worker_set_am_recv_handler`. */
ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker,
                                       uint16_t id,
                                       ucp_am_callback_t cb,
                                       void *arg,
                                       uint32_t flags);

/** Sends an active message with no header, eagerly. See `ucp_am_send_nbx`. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep,
                                uint16_t id,
                                const void *buffer,
                                size_t count,
                                ucp_datatype_t datatype,
                                ucp_send_callback_t cb,
                                unsigned int flags);

/** See `ucp_stream_send_nbx`. */
ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep,
                                    const void *buffer,
                                    size_t count,
                                    ucp_datatype_t datatype,
                                    ucp_send_callback_t cb,
                                    unsigned int flags);

/** See `ucp_stream_recv_nbx`. */
ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep,
                                    void *buffer,
                                    size_t count,
                                    ucp_datatype_t datatype,
                                    ucp_stream_recv_callback_t cb,
                                    size_t *length,
                                    unsigned int flags);

/** See `ucp_tag_send_nbx`. */
ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep,
                                 const void *buffer,
                                 size_t count,
                                 ucp_datatype_t datatype,
                                 ucp_tag_t tag,
                                 ucp_send_callback_t cb);

/** Sends with a request in the caller's memory. Returns `UCS_OK`, `UCS_INPROGRESS` or an error. */
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep,
                              const void *buffer,
                              size_t count,
                              ucp_datatype_t datatype,
                              ucp_tag_t tag,
                              void *req);

/** See `ucp_tag_send_sync_nbx`. */
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep,
                                      const void *buffer,
                                      size_t count,
                                      ucp_datatype_t datatype,
                                      ucp_tag_t tag,
                                      ucp_send_callback_t cb);

/** Returns a request or an error; the callback may run before it returns. See `ucp_tag_recv_nbx`. */
ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker,
                                 void *buffer,
                                 size_t count,
                                 ucp_datatype_t datatype,
                                 ucp_tag_t tag,
                                 ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb);

/** Receives with a request in the caller's memory, which tells how it ends. See `ucp_tag_recv_nbx`. */
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker,
                              void *buffer,
                              size_t count,
                              ucp_datatype_t datatype,
                              ucp_tag_t tag,
                              ucp_tag_t tag_mask,
                              void *req);

/** Returns as `ucp_tag_recv_nb` does. See `ucp_tag_msg_recv_nbx`. */
ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker,
                                     void *buffer,
                                     size_t count,
                                     ucp_datatype_t datatype,
                                     ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb);

/** Packs a remote key. See `ucp_memh_pack`. */
ucs_status_t ucp_rkey_pack(ucp_context_h context,
                           ucp_mem_h memh,
                           void **rkey_buffer_p,
                           size_t *size_p);

/** Frees what `ucp_rkey_pack` gave. */
void ucp_rkey_buffer_release(void *rkey_buffer);

/** Flushes an endpoint, and progresses until that is done. */
ucs_status_t ucp_ep_flush(ucp_ep_h ep);

/** Flushes a worker, and progresses until that is done. */
ucs_status_t ucp_worker_flush(ucp_worker_h worker);

/** See `ucp_ep_flush_nbx`. */
ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned int flags, ucp_send_callback_t cb);

/** See `ucp_worker_flush_nbx`. */
ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker,
                                     unsigned int flags,
                                     ucp_send_callback_t cb);

/** See `ucp_put_nbx`. */
ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep,
                            const void *buffer,
                            size_t length,
                            uint64_t remote_addr,
                            ucp_rkey_h rkey,
                            ucp_send_callback_t cb);

/** A put that only a flush completes. Returns `UCS_OK`, `UCS_INPROGRESS` or an error. */
ucs_status_t ucp_put_nbi(ucp_ep_h ep,
                         const void *buffer,
                         size_t length,
                         uint64_t remote_addr,
                         ucp_rkey_h rkey);

/** A put that progresses until it completes. */
ucs_status_t ucp_put(ucp_ep_h ep,
                     const void *buffer,
                     size_t length,
                     uint64_t remote_addr,
                     ucp_rkey_h rkey);

/** See `ucp_get_nbx`. */
ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep,
                            void *buffer,
                            size_t length,
                            uint64_t remote_addr,
                            ucp_rkey_h rkey,
                            ucp_send_callback_t cb);

/** A get that only a flush completes. Returns `UCS_OK`, `UCS_INPROGRESS` or an error. */
ucs_status_t ucp_get_nbi(ucp_ep_h ep,
                         void *buffer,
                         size_t length,
                         uint64_t remote_addr,
                         ucp_rkey_h rkey);

/** A get that progresses until it completes. */
ucs_status_t ucp_get(ucp_ep_h ep,
                     void *buffer,
                     size_t length,
                     uint64_t remote_addr,
                     ucp_rkey_h rkey);

/** An atomic with no result, which only a flush completes. See `ucp_atomic_op_nbx`. */
ucs_status_t ucp_atomic_post(ucp_ep_h ep,
                             ucp_atomic_post_op_t opcode,
                             uint64_t value,
                             size_t op_size,
                             uint64_t remote_addr,
                             ucp_rkey_h rkey);

/** An atomic whose old value goes to `result`. See `ucp_atomic_op_nbx`. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep,
                                     ucp_atomic_fetch_op_t opcode,
                                     uint64_t value,
                                     void *result,
                                     size_t op_size,
                                     uint64_t remote_addr,
                                     ucp_rkey_h rkey,
                                     ucp_send_callback_t cb);

/** Adds to a 32-bit word. Only a flush completes it. */
ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey);

/** Adds to a 32-bit word, and progresses until its old value is in `result`. */
ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep,
                               uint32_t add,
                               uint64_t remote_addr,
                               ucp_rkey_h rkey,
                               uint32_t *result);

/** Replaces a 32-bit word, and progresses until its old value is in `result`. */
ucs_status_t ucp_atomic_swap32(ucp_ep_h ep,
                               uint32_t swap,
                               uint64_t remote_addr,
                               ucp_rkey_h rkey,
                               uint32_t *result);

/** Replaces a 32-bit word if it equals `compare`, and progresses until its old value is in `result`. */
ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep,
                                uint32_t compare,
                                uint32_t swap,
                                uint64_t remote_addr,
                                ucp_rkey_h rkey,
                                uint32_t *result);

/** Adds to a 64-bit word. Only a flush completes it. */
ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey);

/** Adds to a 64-bit word, and progresses until its old value is in `result`. */
ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep,
                               uint64_t add,
                               uint64_t remote_addr,
                               ucp_rkey_h rkey,
                               uint64_t *result);

/** Replaces a 64-bit word, and progresses until its old value is in `result`. */
ucs_status_t ucp_atomic_swap64(ucp_ep_h ep,
                               uint64_t swap,
                               uint64_t remote_addr,
                               ucp_rkey_h rkey,
                               uint64_t *result);

/** Replaces a 64-bit word if it equals `compare`, and progresses until its old value is in `result`. */
ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep,
                                uint64_t compare,
                                uint64_t swap,
                                uint64_t remote_addr,
                                ucp_rkey_h rkey,
                                uint64_t *result);

/* end of generated part */

END_C_DECLS

#endif
