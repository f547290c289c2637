/* What the ucx_uct modes of Mellanox's NCCL plugin need of UCT. It runs on the stand-in's mlx5_0. */
#include "uct/memory.h"

#include <dlfcn.h>

enum { LENGTH = 100 << 10, LONGEST_RTR = 280 };

static long take_registrations(void)
{
    long (*control)(const char *, const char *, long) =
        dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "standin_control");

    return control("mlx5_0", "registrations", 0);
}

static const resource_t *find(const resource_t *all, unsigned count, const char *transport)
{
    for (const resource_t *it = all; it < all + count; it++) {
        if (!strcmp(it->tl.tl_name, transport)) {
            return it;
        }
    }
    return NULL;
}

static void check_limits(const side_t *side)
{
    uct_iface_config_t *config;

    OK(uct_md_iface_config_read(side->md, "rc_mlx5", NULL, NULL, &config));
    OK(uct_config_modify(config, "IB_TX_INLINE_RESP", "0"));
    uct_config_release(config);
    EXPECT(has(side, UCT_IFACE_FLAG_CONNECT_TO_EP | UCT_IFACE_FLAG_AM_SHORT |
                         UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY));
    EXPECT(side->attr.cap.am.max_short >= LONGEST_RTR);
    EXPECT(side->attr.device_addr_len + side->attr.ep_addr_len <= 64);
    EXPECT(side->md_attr.rkey_packed_size == sizeof(uct_rkey_t));
}

/* The owner unpacks its own key, and the peer uses that value with no call of its own. */
static void move_by_value(rig_t *rig)
{
    static char local[LENGTH], remote[LENGTH];
    uct_allocated_memory_t near = {.address = local}, far = {.address = remote};

    OK(uct_md_mem_reg(rig->from->md, local, LENGTH, UCT_MD_MEM_ACCESS_ALL, &near.memh));
    OK(uct_md_mem_reg(rig->to->md, remote, LENGTH, UCT_MD_MEM_ACCESS_ALL, &far.memh));
    packed_t packed = pack_key(rig->to, &far);
    uct_rkey_bundle_t bundle = unpack_key(rig->to, &packed);
    uct_rkey_t value = bundle.rkey;
    release_key(rig->to, &bundle);
    EXPECT(!memcmp(&value, packed.key, sizeof(value)));

    const uct_iov_t iov = {local, LENGTH, near.memh, 0, 1};
    fill(local, LENGTH, 1);
    COMPLETE(uct_ep_put_zcopy(rig->ep, &iov, 1, packed.address, value, &waiter.comp));
    EXPECT(is_filled(remote, LENGTH, 1));
    fill(remote, LENGTH, 2);
    take_registrations();
    COMPLETE(uct_ep_get_zcopy(rig->ep, &iov, 1, packed.address, value, &waiter.comp));
    EXPECT(is_filled(local, LENGTH, 2) && take_registrations() == 0);
    OK(uct_md_mem_dereg(rig->from->md, near.memh));
    OK(uct_md_mem_dereg(rig->to->md, far.memh));
}

int main(void)
{
    resource_t resources[16];

    setenv("UCX_RCACHE_ENABLE", "n", 1);
    setenv("UCX_NET_DEVICES", "edr0:1", 1);
    unsigned count = list_resources(resources, 16);
    EXPECT(find(resources, count, "rc_verbs") && !find(resources, count, "rc_mlx5"));

    setenv("UCX_NET_DEVICES", "mlx5_0:1", 1);
    count = list_resources(resources, 16);
    EXPECT(find(resources, count, "rc_verbs") && find(resources, count, "rc_mlx5"));
    open_worker();
    rig_t rig = open_rig(find(resources, count, "rc_mlx5"), 1);
    check_limits(rig.from);
    move_by_value(&rig);
    close_rig(&rig);
    close_worker();
    return 0;
}
