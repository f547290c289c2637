/* Keeps together the code that a process runs up to its first message. The kernel maps a library 64 KiB at a time, so
 * these few functions would otherwise make nearly all of it resident. A pattern that no longer
 * matches costs memory and nothing else; `make bench PARTS=scale` shows it. */
SECTIONS {
    .text.startup : {
        *(.text.ucp_init_version)
        *(.text.ucp_ep_create .text.ucp_worker_progress .text.ucp_worker_get_address)
        *(.text.*4rucx3abi3ucp6fields* .text.*4rucx3abi3ucp7handles* .text.*4rucx3abi3ucp8endpoint*)
        *(.text.*4rucx8endpoint5table* .text.*13show_endpoint* .text.*7Streams4list* .text.*7Ordinal* .text.*7slotmap* .text.*9reachable* .text.*7address7Address*)
        *(.text.*Transport*5paths* .text.*Transport*5ports* .text.*is_on_link* .text.*arrayvec*)
        *(.text.*4rucx3abi3ucp8headroom* .text.*15check_due_peers* .text.*6Pacing* .text.*9yield_now* .text.*11sort_by_key*)
        *(.text.*6option*7or_else* .text.*8map_fold* .text.*arcinner_layout* .text.*7process2id*)
        *(.text.ucp_worker_create)
        *(.text.*4rucx3abi3ucp7deliver* .text.*4rucx3abi3ucp6worker* .text.*4rucx9transport4host*)
        *(.text.*4rucx6worker7context* .text.*4rucx6worker9endpoints* .text.*8Receiver3new*)
        *(.text.*raw_vec* .text.unlikely.*raw_vec* .text.*9hashbrown* .text.unlikely.*9hashbrown*)
        *(.text.*rucx*settings* .text.*4rucx7logging* .text.*4rucx5stats6writer* .text.*3log10set_logger*)
        *(.text.*4rucx9transport7devices* .text.*4rucx9transport7reactor* .text.*4Rdma8discover*)
        *(.text.*3Shm4open* .text.*3tcp3Tcp* .text.*4rucx3sys10interfaces* .text.*4rucx3sys7mapping*)
        *(.text.*4rucx3sys6socket* .text.*4rucx3sys7process* .text.*6Device5names* .text.*6rustix* .text.*3nix* .text.*nix..*)
        *(.text.*core..iter..adapters* .text.*4core3ops8function* .text.*4core3str* .text.*6concat*)
        *(.text.*spec_from_iter* .text.*insertion_sort* .text.*collections*hash*)
        *(.text.*call_once* .text.*9drop_slow* .text.unlikely.*9drop_slow* .text.*4rucx5stats6memory*)
        *(.text.*___rustc* .text.*4core3ffi* .text.*memchr* .text.*read_to_end* .text.*5alloc6string*)
        *(.text.*4rucx3sys4fork* .text.unlikely.*4rucx3sys4fork* .text.*4rucx3sys6shared* .text.*4rucx3sys7reserve*)
        *(.text.*3shm7mailbox* .text.*3tcp4port* .text.*3tcp6listen* .text.*4core3fmt* .text.*5alloc3fmt*)
        *(.text.*5c_str* .text.*7dec2flt* .text.*12to_lowercase* .text.*3sys3env* .text.*2io5error5Error*)
        *(.text.*3std3env* .text.*3std4path* .text.*3std2fs* .text.*3std3sys2fs* .text.*4sync4once*)
        *(.text.*btree3map*6insert* .text.*10dying_next* .text.*5Error4kind* .text.*6thread9functions* .text.*3shm7signals*)

        /* The first message to a peer. */
        *(.text.ucp_tag_send_nbx .text.ucp_tag_recv_nbx .text.*16ucp_tag_send_nbx* .text.*3ucp4send*send_*)
        *(.text.*3ucp4pool* .text.*3ucp7receive4post* .text.*3sys3cpu* .text.*3sys4span* .text.*9once_lock*)
        *(.text.*4rucx4peer* .text.unlikely.*4rucx4peer* .text.*9vec_deque* .text.unlikely.*9vec_deque*)
        *(.text.*SendChannel*end_flushes* .text.*4send4path* .text.*4send6Sender* .text.*SendChannel8transmit* .text.*SendChannel*is_*)
        *(.text.*5proto5queue* .text.unlikely.*5proto5queue* .text.*12open_account* .text.*13take_finished*)
        *(.text.*10operations*5start* .text.*10operations*8conclude* .text.*9post_send* .text.*6worker*4work17*)
        *(.text.*6worker4dial* .text.unlikely.*6worker4dial* .text.*6worker5input* .text.*6worker6output*)
        *(.text.*6worker6agenda* .text.*6worker6report*report_* .text.*6worker6report*6report* .text.*9note_read*)
        *(.text.*9transport10connection* .text.*9transport4path* .text.*9transport6stream* .text.*Framed*)
        *(.text.*9transport3tcp* .text.*transport..tcp* .text.*transport..host* .text.*18get_or_insert_with*)
        *(.text.*drop_in_place*Payload* .text.*drop_in_place*vec_deque* .text.*12handle_frame*)
        *(.text.*drop_in_place*channel..Op* .text.*8hash_one* .text.*9host_name* .text.*8Accesses5admit*)
        *(.text.*12start_queued* .text.*4send7message4Send* .text.*10operations*8dispatch*)
        *(.text.*6worker6accept* .text.unlikely.*6worker6accept*)
        *(.text.*transport..shm* .text.*3shm5table* .text.*3shm6dialer* .text.*3shm7segment* .text.*3shm8acceptor*)
        *(.text.*3shm10connection* .text.*3shm4pair* .text.*3shm7consent* .text.*3shm7express*)
    }
} INSERT BEFORE .text;
