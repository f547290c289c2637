//! What `Connection` promises, tested on every transport. Verbs needs `make test-verbs`.

mod bytes;
mod frames;
pub(super) mod memory;
pub(super) mod rig;
mod stream;

macro_rules! on_every_transport {
    ($($topic:ident::$case:ident,)*) => {
        on_every_transport!(@on loopback Loopback $($topic $case)*);
        on_every_transport!(@on shm Shm $($topic $case)*);
        on_every_transport!(@on tcp Tcp $($topic $case)*);
        on_every_transport!(@verbs verbs |_| {}, $($topic $case)*);
    };
    (@verbs $module:ident $variant:expr, $($topic:ident $case:ident)*) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs RDMA devices: make test-verbs"]
                fn $case() {
                    super::rig::VERBS_VARIANT.set($variant);
                    super::$topic::$case(crate::transport::Kind::Verbs);
                }
            )*
        }
    };
    (@on $module:ident $kind:ident $($topic:ident $case:ident)*) => {
        mod $module {
            $(
                #[test]
                fn $case() {
                    super::$topic::$case(crate::transport::Kind::$kind);
                }
            )*
        }
    };
}

on_every_transport! {
    stream::bytes_arrive_intact_both_ways,
    stream::a_full_stream_tells_of_room,
    stream::a_stalled_connection_holds_up_no_other,
    stream::the_end_follows_the_last_byte,
    stream::delivery_needs_no_call_from_the_peer,
    stream::a_worker_that_is_gone_refuses,
    stream::input_and_the_end_wake_a_sleeper,
    stream::room_wakes_a_sleeper,
    frames::frames_arrive_whole_from_any_address,
    memory::pulls_copy_any_part,
    memory::pulls_fail_after_a_revoke,
    memory::pulls_fail_after_a_drop,
    memory::puts_and_gets_need_no_call_from_the_target,
    memory::atomics_match_the_processors,
}

/// Datagrams alone, and with a budget of one queue pair, which only a promotion can have.
macro_rules! on_datagrams {
    ($($case:ident)*) => {
        on_every_transport!(@verbs ud_verbs |ib| ib.reliable = false, $(stream $case)*);
        on_every_transport!(
            @verbs promoted_verbs |ib| ib.max_pairs = Some(1),
            $(stream $case)*
            memory puts_and_gets_need_no_call_from_the_target
            memory atomics_match_the_processors
        );
    };
}

on_datagrams! {
    bytes_arrive_intact_both_ways
    a_full_stream_tells_of_room
    a_stalled_connection_holds_up_no_other
    the_end_follows_the_last_byte
    delivery_needs_no_call_from_the_peer
    a_worker_that_is_gone_refuses
    input_and_the_end_wake_a_sleeper
    room_wakes_a_sleeper
}
