//! The part of `<infiniband/verbs.h>` that is in use. A test compares it with the header.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use once_cell::race::OnceBox;

/// Declares structures, and lists their fields for the test. One marked `".."` is only ever behind
/// a pointer from the library, and goes on after the fields given. A name that starts with `_` is
/// padding, and `as "path"` names a nested member.
macro_rules! structures {
    ($($name:ident { $($field:ident $(as $path:literal)?: $type:ty,)* } $($more:literal)?;)*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        #[cfg(test)]
        fn layout_claims() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let name = stringify!($name);
                let relation = ["==" $(, { _ = $more; ">=" })?].last().copied().unwrap();
                claims.push(format!("sizeof(struct {name}) {relation} {}", size_of::<$name>()));
                $(
                    let path = [stringify!($field) $(, $path)?].last().copied().unwrap();
                    let (offset, size) = (std::mem::offset_of!($name, $field), size_of::<$type>());
                    if !path.starts_with('_') {
                        claims.push(format!("offsetof(struct {name}, {path}) == {offset}"));
                        claims.push(format!("sizeof(((struct {name} *)0)->{path}) == {size}"));
                    }
                )*
            )*
            claims
        }
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        fn constant_claims() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

macro_rules! functions {
    (
        $($name:ident($($argument:ty),*) $(-> $result:ty)?;)*
        [$($newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)*]
    ) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        fn open() -> Result<Library, libloading::Error> {
            // SAFETY: the types are those of the header, and the library is never unloaded.
            unsafe {
                let library = libloading::Library::new("libibverbs.so.1")?;
                let library = std::mem::ManuallyDrop::new(library);
                Ok(Library {
                    $($name: *library.get(stringify!($name).as_bytes())?,)*
                    $($newer: library.get(stringify!($newer).as_bytes()).ok().map(|it| *it),)*
                })
            }
        }
    };
}

pub fn library() -> Result<&'static Library, &'static libloading::Error> {
    static LIBRARY: OnceBox<Result<Library, libloading::Error>> = OnceBox::new();
    LIBRARY.get_or_init(|| Box::new(open())).as_ref()
}

pub type ibv_pd = c_void;
pub type ibv_cq = c_void;
pub type ibv_srq = c_void;
pub type ibv_ah = c_void;

pub type PostReceive =
    unsafe extern "C" fn(*mut c_void, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;
type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

functions! {
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
    // Older releases lack these.
    [
        ibv_is_fork_initialized() -> c_int;
        ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;
        ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    ]
}

structures! {
    ibv_device {
        _ops: [usize; 2],
        node_type: c_int,
        transport_type: c_int,
        name: [c_char; 64],
    } "..";
    ibv_context {
        device: *mut ibv_device,
        _ops_0: [usize; 11],
        poll_cq as "ops.poll_cq": unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
        req_notify_cq as "ops.req_notify_cq": unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
        _ops_13: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": PostReceive,
        _ops_21: [usize; 4],
        post_send as "ops.post_send": PostSend,
        post_recv as "ops.post_recv": PostReceive,
        _ops_27: [usize; 5],
        cmd_fd: c_int,
        async_fd: c_int,
    } "..";
    ibv_device_attr {
        fw_ver: [c_char; 64],
        node_guid: u64,
        sys_image_guid: u64,
        _ids: [u32; 7],
        max_qp: c_int,
        max_qp_wr: c_int,
        _flags: u32,
        max_sge: c_int,
        _queues: [c_int; 2],
        max_cqe: c_int,
        _regions: [c_int; 2],
        max_qp_rd_atom: c_int,
        _responder: [c_int; 2],
        max_qp_init_rd_atom: c_int,
        _initiator: c_int,
        atomic_cap: c_int,
        _others: [c_int; 11],
        max_srq: c_int,
        max_srq_wr: c_int,
        max_srq_sge: c_int,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
    };
    ibv_port_attr {
        state: c_int,
        max_mtu: c_int,
        active_mtu: c_int,
        gid_tbl_len: c_int,
        _counters: [u32; 4],
        pkey_tbl_len: u16,
        lid: u16,
        _link: [u8; 10],
        link_layer: u8,
        flags: u8,
        port_cap_flags2: u16,
    };
    ibv_async_event {
        element: Subject,
        event_type: c_int,
    };
    ibv_mr {
        _owners: [usize; 2],
        addr: *mut c_void,
        length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    };
    ibv_comp_channel {
        context: *mut ibv_context,
        fd: c_int,
    } "..";
    ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        _source: [u32; 4],
    };
    ibv_srq_init_attr {
        srq_context: *mut c_void,
        max_wr as "attr.max_wr": u32,
        max_sge as "attr.max_sge": u32,
        srq_limit as "attr.srq_limit": u32,
    };
    ibv_qp {
        context: *mut ibv_context,
        qp_context: *mut c_void,
        _owners: [usize; 4],
        handle: u32,
        qp_num: u32,
    } "..";
    ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    };
    ibv_qp_init_attr {
        qp_context: *mut c_void,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
    };
    ibv_global_route {
        _start: [u64; 0],
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    };
    ibv_ah_attr {
        grh: ibv_global_route,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    };
    ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: c_int,
        cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr,
        pkey_index: u16,
        _draining: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternate: [u8; 2],
        rate_limit: u32,
    };
    ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    };
    ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *const ibv_sge,
        num_sge: c_int,
    };
    ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *const ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: Operands,
        _other_types: [u64; 7],
    };
}

/// What an `ibv_async_event` is about, which its type tells.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Subject {
    pub qp: *mut ibv_qp,
    pub port_num: c_int,
}

/// The union `wr` of `ibv_send_wr`, whose members have their fields in this order.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Operands {
    pub rdma: RdmaOperands,
    pub atomic: AtomicOperands,
    pub ud: DatagramOperands,
}

/// `remote_addr`, `rkey`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RdmaOperands(pub u64, pub u32);

/// `remote_addr`, `compare_add`, `swap`, `rkey`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AtomicOperands(pub u64, pub u64, pub u64, pub u32);

/// `ah`, `remote_qpn`, `remote_qkey`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DatagramOperands(pub *mut ibv_ah, pub u32, pub u32);

constants! {
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_TRANSPORT_UNSPECIFIED: c_int = 4;
    IBV_ATOMIC_NONE: c_int = 0;
    IBV_FORK_UNNEEDED: c_int = 2;
    IBV_PORT_ACTIVE: c_int = 4;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;
    IBV_QPF_GRH_REQUIRED: u8 = 1;
    IBV_EVENT_DEVICE_FATAL: c_int = 8;
    IBV_EVENT_PORT_ACTIVE: c_int = 9;
    IBV_EVENT_PORT_ERR: c_int = 10;
    IBV_EVENT_LID_CHANGE: c_int = 11;
    IBV_EVENT_PKEY_CHANGE: c_int = 12;
    IBV_EVENT_QP_LAST_WQE_REACHED: c_int = 16;
    IBV_EVENT_GID_CHANGE: c_int = 18;
    IBV_ACCESS_LOCAL_WRITE: c_int = 1;
    IBV_ACCESS_REMOTE_WRITE: c_int = 2;
    IBV_ACCESS_REMOTE_READ: c_int = 4;
    IBV_ACCESS_REMOTE_ATOMIC: c_int = 8;
    IBV_ACCESS_RELAXED_ORDERING: c_int = 1 << 20;
    IBV_WC_SUCCESS: u32 = 0;
    IBV_WC_WR_FLUSH_ERR: u32 = 5;
    IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    IBV_WC_REM_ACCESS_ERR: u32 = 10;
    IBV_WC_RETRY_EXC_ERR: u32 = 12;
    IBV_QPT_RC: u32 = 2;
    IBV_QPT_UD: u32 = 4;
    IBV_QPS_RESET: u32 = 0;
    IBV_QPS_INIT: u32 = 1;
    IBV_QPS_RTR: u32 = 2;
    IBV_QPS_RTS: u32 = 3;
    IBV_QPS_ERR: u32 = 6;
    IBV_QP_STATE: c_int = 1;
    IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
    IBV_QP_PKEY_INDEX: c_int = 1 << 4;
    IBV_QP_PORT: c_int = 1 << 5;
    IBV_QP_QKEY: c_int = 1 << 6;
    IBV_QP_AV: c_int = 1 << 7;
    IBV_QP_PATH_MTU: c_int = 1 << 8;
    IBV_QP_TIMEOUT: c_int = 1 << 9;
    IBV_QP_RETRY_CNT: c_int = 1 << 10;
    IBV_QP_RNR_RETRY: c_int = 1 << 11;
    IBV_QP_RQ_PSN: c_int = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
    IBV_QP_SQ_PSN: c_int = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    IBV_QP_DEST_QPN: c_int = 1 << 20;
    IBV_WR_RDMA_WRITE: u32 = 0;
    IBV_WR_SEND: u32 = 2;
    IBV_WR_SEND_WITH_IMM: u32 = 3;
    IBV_WR_RDMA_READ: u32 = 4;
    IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
    IBV_SEND_SIGNALED: u32 = 2;
    IBV_SEND_INLINE: u32 = 8;
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    #[ignore = "needs libibverbs-dev: make test-verbs"]
    fn match_the_header() {
        let mut compiler = Command::new("cc");
        compiler.args([
            "-fsyntax-only",
            "-xc",
            "-include",
            "infiniband/verbs.h",
            "-",
        ]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        for claim in [super::layout_claims(), super::constant_claims()].concat() {
            let input = compiler.stdin.as_mut().unwrap();
            writeln!(input, "_Static_assert({claim}, \"{claim}\");").unwrap();
        }
        assert!(compiler.wait().unwrap().success());
    }
}
