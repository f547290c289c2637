# What the tests in the virtual machine and on the stand-in share.

# The guest moves a few MB a second, so it has time for a sample, and for no case that moves 32 MiB.
sample='/(connect_to_(stopped|dead)|close_exit_(few|large)|close_after_error_cs|force_close_rma'
sample+='|kill_during_(flush_close|wireup)|last_words|lone_send_leaves|fork_child_exits'
sample+='|wakeup_(backlog|peer_death)|first_message_wakes|each_op_(32|64)|stale_key|same_address_again)$'

# Debian's Python, since a version manager's takes a minute to start here.
run() {
    /usr/bin/python3 -S "${BASH_SOURCE%/*}/../run.py" "$@"
}

# over TRANSPORTS REGEX: some of the life-cycle and API cases.
over() {
    run --jobs 2 --transports "$1" --filter "${FILTER:-$2}" \
        ${RUN_FLAGS-} $(find "$CTESTS/lifecycle" "$CTESTS/ucp" -type f -executable)
}

run_parts() {
    local failed=0 part start result
    for part; do
        start=$SECONDS result=ok
        "$part" || result=FAILED failed=1
        echo "== $part: $result in $((SECONDS - start)) s"
    done
    return $failed
}
