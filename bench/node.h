/* One UCP worker, and how to reach it. */
#ifndef BENCH_NODE_H
#define BENCH_NODE_H

#include "common.h"

#include <ucp/api/ucp.h>

typedef struct {
    char bytes[1024];
} address_t;

static const ucp_request_param_t plain;
static ucp_context_h context;

static inline ucp_worker_h new_worker(address_t *published)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t length;

    CHECK(context || ucp_init(&params, NULL, &context) == UCS_OK);
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    if (published) {
        CHECK(ucp_worker_get_address(worker, &address, &length) == UCS_OK &&
              length <= sizeof(*published));
        memcpy(published, address, length);
        ucp_worker_release_address(worker, address);
    }
    return worker;
}

static inline ucs_status_t connect_to(ucp_worker_h worker, const address_t *address, ucp_ep_h *ep)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const void *)address};
    return ucp_ep_create(worker, &params, ep);
}

static inline void await(ucs_status_ptr_t request, void (*turn)(void))
{
    ucs_status_t status;

    if (request) {
        CHECK(!UCS_PTR_IS_ERR(request));
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            turn();
        }
        CHECK(status == UCS_OK);
        ucp_request_free(request);
    }
}

#endif
