/* UCP: tagged and active messages, streams, and remote memory access. */

#ifndef UCP_H_
#define UCP_H_

#include <ucp/api/ucp_compat.h>
#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>
#include <sys/types.h>

BEGIN_C_DECLS

/* generated from ucp/types/context.rs ucp/types/worker.rs ucp/types/endpoint.rs
 * ucp/types/listener.rs ucp/types/memory.rs ucp/types/datatype.rs ucp/types/request.rs
 * ucp/types/operations.rs
 * except ucp_err_handling_mode_t ucp_ep_params ucp_ep_params_t ucp_transport* ucp_mem_attr*
 * ucp_wakeup_* */

typedef struct ucp_lib_attr ucp_lib_attr_t;
typedef struct ucp_params ucp_params_t;
typedef struct ucp_context_attr ucp_context_attr_t;
typedef struct ucp_worker_params ucp_worker_params_t;
typedef struct ucp_worker_attr ucp_worker_attr_t;
typedef struct ucp_worker_address_attr ucp_worker_address_attr_t;
typedef struct ucp_ep_attr ucp_ep_attr_t;
typedef struct ucp_listener_params ucp_listener_params_t;
typedef struct ucp_listener_attr ucp_listener_attr_t;
typedef struct ucp_conn_request_attr ucp_conn_request_attr_t;
typedef struct ucp_mem_map_params ucp_mem_map_params_t;
typedef struct ucp_mem_advise_params ucp_mem_advise_params_t;
typedef struct ucp_memh_pack_params ucp_memh_pack_params_t;
typedef struct ucp_memh_buffer_release_params ucp_memh_buffer_release_params_t;
typedef struct ucp_rkey_compare_params ucp_rkey_compare_params_t;
typedef struct ucp_dt_iov ucp_dt_iov_t;
typedef struct ucp_generic_dt_ops ucp_generic_dt_ops_t;
typedef struct ucp_datatype_attr ucp_datatype_attr_t;
typedef struct ucp_am_handler_param ucp_am_handler_param_t;
typedef struct ucp_stream_poll_ep ucp_stream_poll_ep_t;

/** Pages may be brought in later, on first use. */
#define UCP_MEM_MAP_NONBLOCK 1

/** The library allocates the memory. */
#define UCP_MEM_MAP_ALLOCATE 2

/** Allocate exactly at `address`, which is page-aligned. */
#define UCP_MEM_MAP_FIXED 4

/** A hint: try to make the keys of like regions in different processes compare equal. */
#define UCP_MEM_MAP_SYMMETRIC_RKEY 8

/** Keep the pages resident. */
#define UCP_MEM_MAP_LOCK 16

/** This process may read the region. */
#define UCP_MEM_MAP_PROT_LOCAL_READ 1

/** This process may write the region. */
#define UCP_MEM_MAP_PROT_LOCAL_WRITE 2

/** Peers may read the region. */
#define UCP_MEM_MAP_PROT_REMOTE_READ 256

/** Peers may write the region. */
#define UCP_MEM_MAP_PROT_REMOTE_WRITE 512

/** How many bits the class takes. */
#define UCP_DATATYPE_SHIFT 3

/** Selects the class. */
#define UCP_DATATYPE_CLASS_MASK 7

/** Options of an active-message send. */
enum ucp_send_am_flags {
    /** Give the handler an endpoint that leads back. */
    UCP_AM_SEND_FLAG_REPLY = (1 << 0),
    /** Send the data with the header. */
    UCP_AM_SEND_FLAG_EAGER = (1 << 1),
    /** Let the receiver fetch the data. */
    UCP_AM_SEND_FLAG_RNDV = (1 << 2),
    /** The header may be reused as soon as the call returns. */
    UCP_AM_SEND_FLAG_COPY_HEADER = (1 << 3),
};

/** Bits for the `field_mask` of `ucp_lib_attr_t`. */
enum ucp_lib_attr_field {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = (1 << 0),
};

/** The groups of operations that a context is asked to support. */
enum ucp_feature {
    /** Tagged messages. */
    UCP_FEATURE_TAG = (1 << 0),
    /** Put and get. */
    UCP_FEATURE_RMA = (1 << 1),
    /** Atomics on 32 bits. */
    UCP_FEATURE_AMO32 = (1 << 2),
    /** Atomics on 64 bits. */
    UCP_FEATURE_AMO64 = (1 << 3),
    /** Sleeping until an event. */
    UCP_FEATURE_WAKEUP = (1 << 4),
    /** Byte streams. */
    UCP_FEATURE_STREAM = (1 << 5),
    /** Active messages. */
    UCP_FEATURE_AM = (1 << 6),
    /** Memory handles shared with another process. */
    UCP_FEATURE_EXPORTED_MEMH = (1 << 7),
    /** Operations started by GPU code. */
    UCP_FEATURE_DEVICE = (1 << 8),
};

/** Bits for the `field_mask` of `ucp_params_t`. */
enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES = (1 << 0),
    UCP_PARAM_FIELD_REQUEST_SIZE = (1 << 1),
    UCP_PARAM_FIELD_REQUEST_INIT = (1 << 2),
    UCP_PARAM_FIELD_REQUEST_CLEANUP = (1 << 3),
    UCP_PARAM_FIELD_TAG_SENDER_MASK = (1 << 4),
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = (1 << 5),
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = (1 << 6),
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = (1 << 7),
    UCP_PARAM_FIELD_NAME = (1 << 8),
    UCP_PARAM_FIELD_NODE_LOCAL_ID = (1 << 9),
};

/** Bits for the `field_mask` of `ucp_context_attr_t`. */
enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE = (1 << 0),
    UCP_ATTR_FIELD_THREAD_MODE = (1 << 1),
    UCP_ATTR_FIELD_MEMORY_TYPES = (1 << 2),
    UCP_ATTR_FIELD_NAME = (1 << 3),
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = (1 << 4),
};

/** Bits for the `field_mask` of `ucp_worker_params_t`. */
enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = (1 << 0),
    UCP_WORKER_PARAM_FIELD_CPU_MASK = (1 << 1),
    UCP_WORKER_PARAM_FIELD_EVENTS = (1 << 2),
    UCP_WORKER_PARAM_FIELD_USER_DATA = (1 << 3),
    UCP_WORKER_PARAM_FIELD_EVENT_FD = (1 << 4),
    UCP_WORKER_PARAM_FIELD_FLAGS = (1 << 5),
    UCP_WORKER_PARAM_FIELD_NAME = (1 << 6),
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = (1 << 7),
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = (1 << 8),
};

/** Options of a worker. */
typedef enum {
    /** Do not warn of requests still held when the worker is destroyed. */
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = (1 << 0),
} ucp_worker_flags_t;

/** Bits for the `field_mask` of `ucp_worker_attr_t`. */
enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = (1 << 0),
    UCP_WORKER_ATTR_FIELD_ADDRESS = (1 << 1),
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = (1 << 2),
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = (1 << 3),
    UCP_WORKER_ATTR_FIELD_NAME = (1 << 4),
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = (1 << 5),
};

/** What to put in a worker's address. */
typedef enum {
    /** Network transports only. */
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = (1 << 0),
} ucp_worker_address_flags_t;

/** Bits for the `field_mask` of `ucp_worker_address_attr_t`. */
enum ucp_worker_address_attr_field {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = (1 << 0),
};

/** Bits for the `field_mask` of `ucp_ep_params_t`. */
enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = (1 << 0),
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = (1 << 1),
    UCP_EP_PARAM_FIELD_ERR_HANDLER = (1 << 2),
    UCP_EP_PARAM_FIELD_USER_DATA = (1 << 3),
    UCP_EP_PARAM_FIELD_SOCK_ADDR = (1 << 4),
    UCP_EP_PARAM_FIELD_FLAGS = (1 << 5),
    UCP_EP_PARAM_FIELD_CONN_REQUEST = (1 << 6),
    UCP_EP_PARAM_FIELD_NAME = (1 << 7),
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = (1 << 8),
};

/** Options of an endpoint. */
enum ucp_ep_params_flags_field {
    /** Connect to the listener at `sockaddr`. */
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = (1 << 0),
    /** When a worker connects to itself, do not pair the endpoint with itself. */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = (1 << 1),
    /** Tell the listener this worker's `client_id`. */
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = (1 << 2),
};

/** Options of `ucp_ep_close_nbx`. */
typedef enum {
    /** Cancel what is in flight, and do not wait for the peer. */
    UCP_EP_CLOSE_FLAG_FORCE = (1 << 0),
} ucp_ep_close_flags_t;

/** Bits for the `field_mask` of `ucp_ep_attr_t`. */
enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME = (1 << 0),
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = (1 << 1),
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = (1 << 2),
    UCP_EP_ATTR_FIELD_TRANSPORTS = (1 << 3),
    UCP_EP_ATTR_FIELD_USER_DATA = (1 << 4),
};

/** Bits for the `field_mask` of `ucp_ep_evaluate_perf_param_t`. */
enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = (1 << 0),
};

/** Bits for the `field_mask` of `ucp_ep_evaluate_perf_attr_t`. */
enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = (1 << 0),
};

/** Bits for the `field_mask` of `ucp_listener_params_t`. */
enum ucp_listener_params_field {
    UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = (1 << 0),
    UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = (1 << 1),
    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = (1 << 2),
};

/** Bits for the `field_mask` of `ucp_listener_attr_t`. */
enum ucp_listener_attr_field {
    UCP_LISTENER_ATTR_FIELD_SOCKADDR = (1 << 0),
};

/** Bits for the `field_mask` of `ucp_conn_request_attr_t`. */
enum ucp_conn_request_attr_field {
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = (1 << 0),
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = (1 << 1),
};

/** Bits for the `field_mask` of `ucp_mem_map_params_t`. */
enum ucp_mem_map_params_field {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = (1 << 0),
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = (1 << 1),
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = (1 << 2),
    UCP_MEM_MAP_PARAM_FIELD_PROT = (1 << 3),
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = (1 << 4),
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = (1 << 5),
};

/** How memory is about to be used. */
enum ucp_mem_advice {
    /** In no special way. */
    UCP_MADV_NORMAL,
    /** Soon, so bring its pages in. */
    UCP_MADV_WILLNEED,
};

/** Bits for the `field_mask` of `ucp_mem_advise_params_t`. */
enum ucp_mem_advise_params_field {
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = (1 << 0),
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = (1 << 1),
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = (1 << 2),
};

/** Bits for the `field_mask` of `ucp_memh_pack_params_t`. */
enum ucp_memh_pack_params_field {
    UCP_MEMH_PACK_PARAM_FIELD_FLAGS = (1 << 0),
};

/** Options of `ucp_memh_pack`. */
enum ucp_memh_pack_flags {
    /** Pack a handle for another process's `ucp_mem_map`, not a remote key. */
    UCP_MEMH_PACK_FLAG_EXPORT = (1 << 0),
};

/** The class of a datatype, kept in its low bits. */
enum ucp_dt_type {
    /** One run of equal elements. */
    UCP_DATATYPE_CONTIG = 0,
    /** Reserved. */
    UCP_DATATYPE_STRIDED = 1,
    /** An array of `ucp_dt_iov_t`. */
    UCP_DATATYPE_IOV = 2,
    /** A `ucp_dt_local_sgl_t` or a `ucp_dt_remote_sgl_t`. */
    UCP_DATATYPE_SGL = 4,
    /** Packed and unpacked by the application's functions. */
    UCP_DATATYPE_GENERIC = 7,
};

/** Bits for the `field_mask` of `ucp_dt_local_sgl_t`. */
enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = (1 << 0),
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = (1 << 1),
    UCP_DT_LOCAL_SGL_FIELD_MEMHS = (1 << 2),
    UCP_DT_LOCAL_SGL_FIELD_COUNTS = (1 << 3),
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = (1 << 4),
};

/** Bits for the `field_mask` of `ucp_dt_remote_sgl_t`. */
enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = (1 << 0),
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS = (1 << 1),
    UCP_DT_REMOTE_SGL_FIELD_RKEYS = (1 << 2),
};

/** Bits for the `field_mask` of `ucp_datatype_attr_t`. */
enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = (1 << 0),
    UCP_DATATYPE_ATTR_FIELD_BUFFER = (1 << 1),
    UCP_DATATYPE_ATTR_FIELD_COUNT = (1 << 2),
};

/** Which fields of `ucp_request_param_t` are set, and how the operation may complete. */
typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = (1 << 0),
    UCP_OP_ATTR_FIELD_CALLBACK = (1 << 1),
    UCP_OP_ATTR_FIELD_USER_DATA = (1 << 2),
    UCP_OP_ATTR_FIELD_DATATYPE = (1 << 3),
    UCP_OP_ATTR_FIELD_FLAGS = (1 << 4),
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = (1 << 5),
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = (1 << 6),
    UCP_OP_ATTR_FIELD_RECV_INFO = (1 << 7),
    UCP_OP_ATTR_FIELD_MEMH = (1 << 8),
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = (1 << 9),
    UCP_OP_ATTR_FIELD_REMOTE = (1 << 10),
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = (1 << 11),
    /** Return a request even if the operation ends within the call. */
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = (1 << 16),
    /** A hint: free the buffer early, even if the data then arrives later. */
    UCP_OP_ATTR_FLAG_FAST_CMPL = (1 << 17),
    /** Fail with `UCS_ERR_NO_RESOURCE` unless the operation ends within the call. */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = (1 << 18),
    /** A hint: many operations are in flight, so favour bandwidth. */
    UCP_OP_ATTR_FLAG_MULTI_SEND = (1 << 19),
} ucp_op_attr_t;

/** Bits for the `field_mask` of `ucp_request_attr_t`. */
enum ucp_req_attr_field {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = (1 << 0),
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = (1 << 1),
    UCP_REQUEST_ATTR_FIELD_STATUS = (1 << 2),
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = (1 << 3),
};

/** What an active-message handler asks for. */
enum ucp_am_cb_flags {
    /** Each message in one call. */
    UCP_AM_FLAG_WHOLE_MSG = (1 << 0),
    /** Data that it can always keep. */
    UCP_AM_FLAG_PERSISTENT_DATA = (1 << 1),
};

/** What a `ucp_am_callback_t` is told. */
enum ucp_cb_param_flags {
    /** It may keep the data. */
    UCP_CB_PARAM_FLAG_DATA = (1 << 0),
};

/** What a `ucp_am_recv_callback_t` is told. */
typedef enum {
    /** `reply_ep` is set. */
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = (1 << 0),
    /** It may keep the data. */
    UCP_AM_RECV_ATTR_FLAG_DATA = (1 << 16),
    /** The data is a descriptor to pass to `ucp_am_recv_data_nbx`. */
    UCP_AM_RECV_ATTR_FLAG_RNDV = (1 << 17),
} ucp_am_recv_attr_t;

/** Bits for the `field_mask` of `ucp_am_handler_param_t`. */
enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = (1 << 0),
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = (1 << 1),
    UCP_AM_HANDLER_PARAM_FIELD_CB = (1 << 2),
    UCP_AM_HANDLER_PARAM_FIELD_ARG = (1 << 3),
};

/** Options of a stream receive. */
typedef enum {
    /** End only when the buffer is full. */
    UCP_STREAM_RECV_FLAG_WAITALL = (1 << 0),
} ucp_stream_recv_flags_t;

/** What an atomic does to the remote value. */
typedef enum {
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,
    /** If it equals the operand, replace it with the contents of `reply_buffer`. */
    UCP_ATOMIC_OP_CSWAP,
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_LAST,
} ucp_atomic_op_t;

/** What `ucp_lib_query` reports. */
struct ucp_lib_attr {
    /** The fields in use: bits of `ucp_lib_attr_field`. */
    uint64_t field_mask;
    /** The freest thread mode that a worker can have. */
    ucs_thread_mode_t max_thread_level;
};

/** What `ucp_init` takes. Only `features` is required. */
struct ucp_params {
    /** The fields in use: bits of `ucp_params_field`. */
    uint64_t field_mask;
    /** Bits of `ucp_feature`. */
    uint64_t features;
    /** Bytes that each request holds for the application, at the request's address. */
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    /** The bits of a tag that identify its sender. */
    uint64_t tag_sender_mask;
    /** Non-zero if different threads use this context's workers. */
    int mt_workers_shared;
    /** A hint: how many endpoints there will be. */
    size_t estimated_num_eps;
    /** A hint: how many processes share this host. */
    size_t estimated_num_ppn;
    /** Shown in logs and reports. */
    const char *name;
    /** A hint: this process's index on its host. */
    size_t node_local_id;
};

/** What `ucp_context_query` reports. */
struct ucp_context_attr {
    /** The fields in use: bits of `ucp_context_attr_field`. */
    uint64_t field_mask;
    /** Bytes that the library needs just before a request that the caller provides. */
    size_t request_size;
    ucs_thread_mode_t thread_mode;
    /** One bit for each `ucs_memory_type_t` that can be sent and received. */
    uint64_t memory_types;
    char name[UCP_ENTITY_NAME_MAX];
    /** Bytes in a counter that GPU code can increment. */
    size_t device_counter_size;
};

/** What `ucp_worker_create` takes. Every field is optional. */
struct ucp_worker_params {
    /** The fields in use: bits of `ucp_worker_params_field`. */
    uint64_t field_mask;
    /** Single by default. */
    ucs_thread_mode_t thread_mode;
    /** A hint: the CPUs on which the worker will run. */
    ucs_cpu_set_t cpu_mask;
    /** Bits of `ucp_wakeup_event_t`. All by default. */
    unsigned int events;
    /** The data of the events reported through `event_fd`. */
    void *user_data;
    /** The application's epoll descriptor, to which the worker adds its events. */
    int event_fd;
    /** Bits of `ucp_worker_flags_t`. */
    uint64_t flags;
    /** Shown in logs and reports. */
    const char *name;
    /** Alignment of the data given to active-message handlers: a power of two. */
    size_t am_alignment;
    /** Sent to a server under `UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID`. */
    uint64_t client_id;
};

/** What `ucp_worker_query` reports. */
struct ucp_worker_attr {
    /** The fields in use: bits of `ucp_worker_attr_field`. */
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    /** An input: bits of `ucp_worker_address_flags_t`. */
    uint32_t address_flags;
    /** Give it back with `ucp_worker_release_address`. */
    ucp_address_t *address;
    /** In bytes. Comes with `address`. */
    size_t address_length;
    /** The longest header that an active message can have. */
    size_t max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    /** Room for the text that `ucp_request_query` writes. */
    size_t max_debug_string;
};

/** What `ucp_worker_address_query` reports. */
struct ucp_worker_address_attr {
    /** The fields in use: bits of `ucp_worker_address_attr_field`. */
    uint64_t field_mask;
    /** Identifies the worker that the address leads to. */
    uint64_t worker_uid;
};

/** What `ucp_ep_query` reports. Only a client-server endpoint has socket addresses. */
struct ucp_ep_attr {
    /** The fields in use: bits of `ucp_ep_attr_field`. */
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr;
    struct sockaddr_storage remote_sockaddr;
    ucp_transports_t transports;
    void *user_data;
};

typedef enum ucp_ep_perf_param_field ucp_ep_perf_param_field_t;

/** What `ucp_ep_evaluate_perf` takes. */
typedef struct {
    /** The fields in use: bits of `ucp_ep_perf_param_field`. */
    uint64_t field_mask;
    /** In bytes. */
    size_t message_size;
} ucp_ep_evaluate_perf_param_t;

typedef enum ucp_ep_perf_attr_field ucp_ep_perf_attr_field_t;

/** What `ucp_ep_evaluate_perf` reports. */
typedef struct {
    /** The fields in use: bits of `ucp_ep_perf_attr_field`. */
    uint64_t field_mask;
    /** Seconds to move the message. */
    double estimated_time;
} ucp_ep_evaluate_perf_attr_t;

/** What `ucp_listener_create` takes: an address, and one of the two handlers. */
struct ucp_listener_params {
    /** The fields in use: bits of `ucp_listener_params_field`. */
    uint64_t field_mask;
    /** Where to listen. Port 0 picks a free one. */
    ucs_sock_addr_t sockaddr;
    /** Accepts every connection. */
    ucp_listener_accept_handler_t accept_handler;
    /** Lets the application decide on each. */
    ucp_listener_conn_handler_t conn_handler;
};

/** What `ucp_listener_query` reports. */
struct ucp_listener_attr {
    /** The fields in use: bits of `ucp_listener_attr_field`. */
    uint64_t field_mask;
    /** The bound address, with its port. */
    struct sockaddr_storage sockaddr;
};

/** What `ucp_conn_request_query` reports. */
struct ucp_conn_request_attr {
    /** The fields in use: bits of `ucp_conn_request_attr_field`. */
    uint64_t field_mask;
    struct sockaddr_storage client_address;
    /** The client worker's `client_id`, if it was sent. */
    uint64_t client_id;
};

/** What `ucp_mem_map` takes. */
struct ucp_mem_map_params {
    /** The fields in use: bits of `ucp_mem_map_params_field`. */
    uint64_t field_mask;
    /** The region's start; with `UCP_MEM_MAP_ALLOCATE`, where to put it. */
    void *address;
    /** In bytes. */
    size_t length;
    /** `UCP_MEM_MAP_*` bits. */
    unsigned int flags;
    /** `UCP_MEM_MAP_PROT_*` bits. All by default. */
    unsigned int prot;
    ucs_memory_type_t memory_type;
    /** Import the handle that was packed here with `UCP_MEMH_PACK_FLAG_EXPORT`. */
    const void *exported_memh_buffer;
};

typedef enum ucp_mem_advice ucp_mem_advice_t;

/** What `ucp_mem_advise` takes. Every field is required. */
struct ucp_mem_advise_params {
    /** The fields in use: bits of `ucp_mem_advise_params_field`. */
    uint64_t field_mask;
    void *address;
    size_t length;
    ucp_mem_advice_t advice;
};

/** What `ucp_memh_pack` takes. */
struct ucp_memh_pack_params {
    /** The fields in use: bits of `ucp_memh_pack_params_field`. */
    uint64_t field_mask;
    /** Bits of `ucp_memh_pack_flags`. */
    uint64_t flags;
};

/** What `ucp_memh_buffer_release` takes. */
struct ucp_memh_buffer_release_params {
    /** Zero: there are no fields yet. */
    uint64_t field_mask;
};

/** What `ucp_rkey_compare` takes. */
struct ucp_rkey_compare_params {
    /** Zero: there are no fields yet. */
    uint64_t field_mask;
};

/** One piece of a scattered buffer. */
struct ucp_dt_iov {
    void *buffer;
    /** In bytes; may be zero. */
    size_t length;
};

/** The local pieces of a scattered access, as parallel arrays. */
typedef struct {
    /** The fields in use: bits of `ucp_dt_local_sgl_field`. */
    uint64_t field_mask;
    void *const *buffers;
    const size_t *lengths;
    const ucp_mem_h *memhs;
    const size_t *counts;
    const size_t *strides;
} ucp_dt_local_sgl_t;

/** The remote pieces of a scattered access, as parallel arrays. */
typedef struct {
    /** The fields in use: bits of `ucp_dt_remote_sgl_field`. */
    uint64_t field_mask;
    const uint64_t *remote_addrs;
    const size_t *lengths;
    const ucp_rkey_h *rkeys;
} ucp_dt_remote_sgl_t;

/** The functions that make up a generic datatype. */
struct ucp_generic_dt_ops {
    /** Begins a send, and returns its state. */
    void *(*start_pack)(void *context, const void *buffer, size_t count);
    /** Begins a receive, and returns its state. */
    void *(*start_unpack)(void *context, void *buffer, size_t count);
    /** The length of the whole packed form. */
    size_t (*packed_size)(void *state);
    /** Writes the packed form from `offset` on, and returns how many bytes it wrote. */
    size_t (*pack)(void *state, size_t offset, void *dest, size_t max_length);
    /** Takes `length` bytes of the packed form that start at `offset`. */
    ucs_status_t (*unpack)(void *state, size_t offset, const void *src, size_t length);
    /** Releases the state. */
    void (*finish)(void *state);
};

/** What `ucp_dt_query` takes and reports. */
struct ucp_datatype_attr {
    /** The fields in use: bits of `ucp_datatype_attr_field`. */
    uint64_t field_mask;
    /** Out: the bytes that `count` elements at `buffer` take when sent. */
    size_t packed_size;
    /** In. */
    const void *buffer;
    /** In; 1 by default. */
    size_t count;
};

/** A completion callback. The operation decides which member counts. */
union ucp_request_param_cb {
    ucp_send_nbx_callback_t send;
    ucp_tag_recv_nbx_callback_t recv;
    ucp_stream_recv_nbx_callback_t recv_stream;
    ucp_am_recv_data_nbx_callback_t recv_am;
};

/** Where a receive that ends within the call says what it got. */
union ucp_request_param_recv_info {
    size_t *length;
    ucp_tag_recv_info_t *tag_info;
};

/** The options of one operation. Every field is optional. */
typedef struct {
    /** Bits of `ucp_op_attr_t`. */
    uint32_t op_attr_mask;
    /** Bits particular to the operation. */
    uint32_t flags;
    /** The caller's own request, preceded by the context's `request_size` bytes. */
    void *request;
    /** Runs when a returned request ends. */
    union ucp_request_param_cb cb;
    /** Bytes by default. */
    ucp_datatype_t datatype;
    /** Passed to the callback. */
    void *user_data;
    /** Where an atomic puts the old value. */
    void *reply_buffer;
    ucs_memory_type_t memory_type;
    union ucp_request_param_recv_info recv_info;
    /** A mapping that covers the buffer. */
    ucp_mem_h memh;
    /** The layout of the remote side of a put or get. */
    ucp_datatype_t remote_datatype;
    /** Describes the remote side, as `remote_datatype` says. */
    const void *remote;
    /** Elements in `remote`. */
    size_t remote_count;
} ucp_request_param_t;

/** What `ucp_request_query` reports. */
typedef struct {
    /** The fields in use: bits of `ucp_req_attr_field`. */
    uint64_t field_mask;
    /** The caller's buffer for a description of the request. */
    char *debug_string;
    /** An input: the size of that buffer. */
    size_t debug_string_size;
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

/** What `ucp_worker_set_am_recv_handler` takes. */
struct ucp_am_handler_param {
    /** The fields in use: bits of `ucp_am_handler_param_field`. */
    uint64_t field_mask;
    /** The messages to handle, from 0 to 65535. */
    unsigned int id;
    /** Bits of `ucp_am_cb_flags`. */
    uint32_t flags;
    /** Null removes the handler. */
    ucp_am_recv_callback_t cb;
    /** Passed to `cb`. */
    void *arg;
};

/** An endpoint with stream data waiting. */
struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    /** The endpoint's own. */
    void *user_data;
    /** Reserved. */
    unsigned int flags;
    uint8_t reserved[16];
};

/** The older name of `UCP_AM_SEND_FLAG_REPLY`. */
#define UCP_AM_SEND_REPLY UCP_AM_SEND_FLAG_REPLY

/* end of generated part */

typedef enum ucp_req_attr_field ucp_req_attr_field;

/* generated from ucp except ucp/compat.rs ucp/device.rs */

/**
 * Sets the handler of an active message id, below 65536. A null callback removes it.
 *
 * A handler runs inside `ucp_worker_progress`. It sees whole messages: either the data itself
 * (`UCP_AM_RECV_ATTR_FLAG_DATA`) or a descriptor for `ucp_am_recv_data_nbx`
 * (`UCP_AM_RECV_ATTR_FLAG_RNDV`). It keeps either by returning `UCS_INPROGRESS`. If it returns an error
 * for a descriptor, the send fails with that.
 */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);

/** Sends an active message. The header is always copied. Returns as `ucp_tag_send_nbx` does. */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep,
                                 unsigned int id,
                                 const void *header,
                                 size_t header_length,
                                 const void *buffer,
                                 size_t count,
                                 const ucp_request_param_t *param);

/**
 * Receives the data of an active message, in its handler or after the handler kept it. That ends
 * the descriptor. Returns null if it is complete, an error, or a request.
 */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker,
                                      void *data_desc,
                                      void *buffer,
                                      size_t count,
                                      const ucp_request_param_t *param);

/** Gives back what a handler kept. If it is a descriptor, the data is dropped unreceived. */
void ucp_am_data_release(ucp_worker_h worker, void *data);

/**
 * Reads settings from the `ucx.conf` files, then `filename`, then the `UCX_NAME` variables, then
 * the `<env_prefix>_UCX_NAME` ones. `env_prefix` and `filename` may be null, and the file may be
 * missing.
 *
 * Returns `UCS_ERR_INVALID_PARAM` for a bad value, and logs what the setting accepts.
 */
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p);

/** Frees a configuration. Contexts made from it keep their own copy. */
void ucp_config_release(ucp_config_t *config);

/**
 * Changes one setting. `name` has no `UCX_` in front, as in `"TLS"` or `"IB_GID_INDEX"`. With `*` or
 * `?` in it, it changes every setting that fits.
 *
 * Returns `UCS_ERR_INVALID_PARAM`, and changes nothing, for an unknown name or a bad value.
 */
ucs_status_t ucp_config_modify(ucp_config_t *config,
                               const char *name,
                               const char *value);

/**
 * Prints `UCX_NAME=value` for every setting that has an effect, and for each other one that was
 * given. The output can be read back as a `ucx.conf`.
 */
void ucp_config_print(const ucp_config_t *config,
                      FILE *stream,
                      const char *title,
                      ucs_config_print_flags_t print_flags);

/** Gives the release of UCX whose interface this library has. */
void ucp_get_version(unsigned int *major_version,
                     unsigned int *minor_version,
                     unsigned int *release_number);

/** The same, as static text. */
const char *ucp_get_version_string(void);

/** Describes the library. */
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

/**
 * What `ucp_init` calls. Any version is accepted, a newer one with a warning. A null `config` reads
 * the environment.
 *
 * Fails with `UCS_ERR_INVALID_PARAM` for a bad setting, and with `UCS_ERR_NO_DEVICE` if the
 * settings leave no transport.
 */
ucs_status_t ucp_init_version(unsigned int api_major_version,
                              unsigned int api_minor_version,
                              const ucp_params_t *params,
                              const ucp_config_t *config,
                              ucp_context_h *context_p);

/** Frees a context. */
void ucp_cleanup(ucp_context_h context_p);

/** Describes a context. Its memory types are those that it can move: host memory, and CUDA's if there is a driver. */
ucs_status_t ucp_context_query(ucp_context_h context_p,
                               ucp_context_attr_t *attr);

/**
 * Makes a datatype whose buffers the functions in `ops` pack and unpack. `ops` is copied.
 *
 * Pieces are unpacked in order. The functions run on the thread that posts or progresses.
 */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops,
                                   void *context,
                                   ucp_datatype_t *datatype_p);

/** Frees a generic datatype. Operations that use it go on. Other datatypes need no freeing. */
void ucp_dt_destroy(ucp_datatype_t datatype);

/**
 * Gives the packed size of `count` elements (one by default). An IOV or generic datatype needs
 * the buffer too.
 */
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

/**
 * Makes an endpoint: to a worker address, to a listener, or for a connection request, which it
 * uses up and which may have come to another worker. It never waits for the peer.
 *
 * One made from a worker address connects at its first operation. Fails with
 * `UCS_ERR_INVALID_ADDR` for an address that is not this library's, and with
 * `UCS_ERR_UNREACHABLE` if no transport leads there.
 */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p);

/**
 * Closes an endpoint, whose handle is then dead. Returns null if that is done, an error, or a request.
 *
 * Success means that all that was posted will arrive, even if this process exits at once. It never
 * waits for the peer to post a receive. With `UCP_EP_CLOSE_FLAG_FORCE`, or after a failure, it
 * needs nothing of the peer, and unfinished operations complete with an error.
 *
 * A forced close itself ends with `UCS_OK`, after the operations that it cancels. As a rule it runs
 * their callbacks and returns null.
 */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep,
                                  const ucp_request_param_t *param);

/**
 * Describes an endpoint. Its transports are the connected lanes, the main one first, or for an
 * endpoint that has not connected, the lane that it will try.
 *
 * Only an endpoint made through a listener has socket addresses: `UCS_ERR_NOT_CONNECTED`.
 */
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

/** Estimates the seconds that a message takes, from the lanes' nominal latency and bandwidth. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep,
                                  const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);

/**
 * Listens on an IPv4 or IPv6 socket address, whatever `UCX_TLS` says; port zero picks one. It needs
 * exactly one of the two handlers. Fails with `UCS_ERR_BUSY` if the port is taken.
 */
ucs_status_t ucp_listener_create(ucp_worker_h worker,
                                 const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p);

/** Stops listening. Endpoints are unaffected; clients that have had no answer fail. */
void ucp_listener_destroy(ucp_listener_h listener);

/** Describes a listener. */
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr);

/** Turns a request down, which uses it up. The client's endpoint fails with `UCS_ERR_REJECTED`. */
ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request);

/** Describes a request. The id of a client that sent none is zero. */
ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr);

/**
 * Opens memory to peers that are given its key: the program's own, a new allocation, or the memory
 * behind an exported handle.
 *
 * Peers on this host map an allocation, and then reach it with no help from this process. The
 * program's own memory is reached by cross-memory attach, by an RDMA device, or through this
 * context's workers as they progress. GPU memory is detected, and is allocated if the memory type asks for it.
 */
ucs_status_t ucp_mem_map(ucp_context_h context,
                         const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p);

/** Closes memory to peers, and frees it if `ucp_mem_map` allocated it. */
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh);

/** Describes a memory handle. */
ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t *attr);

/** Takes a hint about a part of a region. It checks the range, and has no other effect. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params);

/**
 * Packs a handle's remote key. The same bytes serve as an exported handle. Give them to
 * `ucp_memh_buffer_release`.
 */
ucs_status_t ucp_memh_pack(ucp_mem_h memh,
                           const ucp_memh_pack_params_t *params,
                           void **buffer_p,
                           size_t *buffer_size_p);

/** Frees what `ucp_memh_pack` gave. */
void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params);

/** Makes a peer's packed key usable. Fails with `UCS_ERR_INVALID_PARAM` if it is not this library's. */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p);

/**
 * Gives a pointer to a peer's memory. Fails with `UCS_ERR_UNREACHABLE` if this process does not have
 * the region mapped, and with `UCS_ERR_INVALID_ADDR` for an address outside it.
 */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey,
                          uint64_t raddr,
                          void **addr_p);

/**
 * Orders two keys. They are equal only if they name one region: each holds that region's own
 * secret, so `UCP_MEM_MAP_SYMMETRIC_RKEY` never makes those of two processes interchangeable.
 */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker,
                              ucp_rkey_h rkey1,
                              ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params,
                              int *result);

/** Frees a key. Operations that use it go on. */
void ucp_rkey_destroy(ucp_rkey_h rkey);

/** Lists a context's transports and devices. Open MPI and UCXX parse the `resource` lines. */
void ucp_context_print_info(ucp_context_h context, FILE *stream);

/** Describes a worker. */
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

/** Describes an endpoint: its state, and each lane that it has or could have. */
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);

/**
 * Allocates memory as `mem_spec` says (a size such as `1m`, then optionally `,host`), describes
 * it, and frees it.
 */
void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream);

/** A request's status: `UCS_INPROGRESS`, or how it ended. It does not progress. */
ucs_status_t ucp_request_check_status(void *request);

/** As `ucp_request_check_status`, and fills in `info` once a tagged receive has ended. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

/** As `ucp_request_check_status`, and gives the byte count once a stream receive has ended. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p);

/**
 * Ends a request early, with no help from the peer. It still completes once, and must be freed.
 *
 * `UCS_ERR_CANCELED` means that the operation did not happen. A send that the peer may have seen,
 * even a synchronous one, completes with `UCS_OK` instead, and goes on from a copy as the worker
 * progresses. A receive that has matched runs to its end, as does a synchronous send to this worker.
 */
void ucp_request_cancel(ucp_worker_h worker,
                        void *request);

/** Gives a request back. If it is pending, its operation goes on, but its callback will not run. */
void ucp_request_free(void *request);

/** Describes a request. */
ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

/**
 * Writes to a peer's memory. Completion means that the buffer is free; a flush shows that the data
 * is in place, and reports a write that the target refused.
 *
 * Returns null if it is complete, an error, or a request.
 */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep,
                             const void *buffer,
                             size_t count,
                             uint64_t remote_addr,
                             ucp_rkey_h rkey,
                             const ucp_request_param_t *param);

/** Reads a peer's memory. Returns null if it is complete, an error, or a request. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep,
                             void *buffer,
                             size_t count,
                             uint64_t remote_addr,
                             ucp_rkey_h rkey,
                             const ucp_request_param_t *param);

/**
 * Applies an atomic operation to an aligned word of a peer's memory, with the operand in `buffer`.
 *
 * The datatype gives the width, 4 or 8 bytes, and `count` is 1. The old value goes to
 * `reply_buffer`, if there is one; for compare-and-swap, that holds the new value on entry.
 * Returns null if it is complete, an error, or a request.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep,
                                   ucp_atomic_op_t opcode,
                                   const void *buffer,
                                   size_t count,
                                   uint64_t remote_addr,
                                   ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

/** Keeps later one-sided operations on each endpoint from overtaking earlier ones. It does not wait. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/**
 * Completes once every earlier put, get and atomic on the endpoint is done at its target, and every
 * earlier send has completed, but for those that wait for a receive.
 *
 * Returns null if it is complete, an error, or a request.
 */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/** Flushes every endpoint of a worker. Returns as `ucp_ep_flush_nbx` does. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

/**
 * Appends bytes to an endpoint's stream. Returns as `ucp_tag_send_nbx` does.
 *
 * By worker address, the n-th endpoint that one worker makes to another shares its stream with
 * the n-th made the other way.
 */
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep,
                                     const void *buffer,
                                     size_t count,
                                     const ucp_request_param_t *param);

/**
 * Receives the next whole elements of a stream: as many as have come, or with
 * `UCP_STREAM_RECV_FLAG_WAITALL`, all `count`. Bytes that came before a failure can still be read.
 *
 * Returns null if it is complete, with the byte count in `length`, an error, or a request.
 */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep,
                                     void *buffer,
                                     size_t count,
                                     size_t *length,
                                     const ucp_request_param_t *param);

/**
 * Takes the next bytes of a stream where they lie.
 *
 * Returns null if there are none, an error, or a pointer to `length` bytes, which
 * `ucp_stream_data_release` gives back.
 */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);

/** Gives back what `ucp_stream_recv_data_nb` returned. */
void ucp_stream_data_release(ucp_ep_h ep, void *data);

/**
 * Lists up to `max_eps` endpoints that have got stream bytes since they were last listed, and
 * returns how many. `flags` is unused.
 */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker,
                               ucp_stream_poll_ep_t *poll_eps,
                               size_t max_eps,
                               unsigned int flags);

/**
 * Sends a tagged message.
 *
 * Returns null if it is complete, an error, or a request. A completed send reaches the peer with
 * no further call. A large one completes only once the peer has posted its receive.
 */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep,
                                  const void *buffer,
                                  size_t count,
                                  ucp_tag_t tag,
                                  const ucp_request_param_t *param);

/** As `ucp_tag_send_nbx`, but completes only once a receive has matched the message. */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep,
                                       const void *buffer,
                                       size_t count,
                                       ucp_tag_t tag,
                                       const ucp_request_param_t *param);

/**
 * Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `tag_mask`.
 *
 * Returns null if it is complete, with `recv_info` filled in, an error, or a request. A message
 * longer than the buffer gives `UCS_ERR_MESSAGE_TRUNCATED`, with its tag and its full length.
 */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker,
                                  void *buffer,
                                  size_t count,
                                  ucp_tag_t tag,
                                  ucp_tag_t tag_mask,
                                  const ucp_request_param_t *param);

/**
 * Looks for a message that has arrived, and describes it in `info`. It does not progress.
 *
 * Returns null if there is none. With `remove`, no other receive can match the message, and the
 * result must be given to `ucp_tag_msg_recv_nbx`.
 */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker,
                                   ucp_tag_t tag,
                                   ucp_tag_t tag_mask,
                                   int remove,
                                   ucp_tag_recv_info_t *info);

/** Receives a message that `ucp_tag_probe_nb` removed. Returns as `ucp_tag_recv_nbx` does. */
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker,
                                      void *buffer,
                                      size_t count,
                                      ucp_tag_message_h message,
                                      const ucp_request_param_t *param);

/**
 * Gives a descriptor that is readable when an armed worker needs progress. Do not close it.
 *
 * A worker that was given an `event_fd` has none to give: `UCS_ERR_UNSUPPORTED`.
 */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

/**
 * Prepares to sleep on the worker's descriptor. After `UCS_OK`, whatever needs progress makes it
 * readable. `UCS_ERR_BUSY` means: progress, then arm again.
 */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/** Returns once the worker needs progress, or is signalled. Other threads may use it meanwhile. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/** Pauses briefly in a loop that waits for a peer to write to `address`. It may return at any time. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

/** Ends the worker's present wait, or its next one. Any thread may call it, in any thread mode. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

/**
 * Makes a worker, in the thread mode that is asked for. A thread of the library's sends what
 * a program has posted and then left waiting. No callback runs on it.
 */
ucs_status_t ucp_worker_create(ucp_context_h context,
                               const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p);

/**
 * Frees a worker, its endpoints, its listeners and its requests.
 *
 * Unfinished operations complete with `UCS_ERR_CANCELED`, but for posted tagged receives, whose
 * callbacks do not run. Requests that were not freed draw a warning, unless the worker has
 * `UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK`. In a forked child, it leaves the parent's worker alone.
 */
void ucp_worker_destroy(ucp_worker_h worker);

/** Describes a worker. Its address has at most 119 bytes; give it to `ucp_worker_release_address`. */
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);

/** Frees an address that a worker gave. */
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);

/** Describes a worker address. */
ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/** Moves data and runs callbacks. It never waits. Returns zero if there was nothing to do. */
unsigned int ucp_worker_progress(ucp_worker_h worker);

/* end of generated part */

/** Makes a context. A null `config` stands for the settings in the environment. */
static inline ucs_status_t ucp_init(const ucp_params_t *params, const ucp_config_t *config,
                                    ucp_context_h *context_p)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context_p);
}

/** The datatype of an array whose elements have `size` bytes each. */
#define ucp_dt_make_contig(size) \
    ((ucp_datatype_t)(size) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG)
/** The datatype of an array of `ucp_dt_iov_t`. */
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)
/** The datatype of a `ucp_dt_local_sgl_t` or a `ucp_dt_remote_sgl_t`. */
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

END_C_DECLS

#endif
