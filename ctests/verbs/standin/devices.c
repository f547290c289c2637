/* The devices that the stand-in presents, each with one port, and their files in sysfs. */
#include "fabric.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>

enum { ETHERNET, INFINIBAND, ISLAND, CLOUD };

#define ROCE(name, gid, gbits, ...) {name, gid, ETHERNET, gbits, .is_ethernet = true, __VA_ARGS__}
#define IB(name, gid, speed, ...) {name, gid, INFINIBAND, .gbits = speed, __VA_ARGS__}

device_t devices[] = {
    /* As in tools/rdma-vm. */
    ROCE("rxe0", "::ffff:192.0.2.1", 10),
    ROCE("rxe1", "::ffff:192.0.2.2", 10),
    /* Tests run on NUMA node 0. */
    IB("mlx5_0", "fe80::10", 400, .node = 1),
    IB("mlx5_1", "fe80::11", 400, .node = 1),
    IB("mlx5_2", "fe80::12", 400, .node = 1),
    IB("mlx5_3", "fe80::13", 400, .node = 1),
    IB("mlx5_4", "fe80::14", 400),
    IB("mlx5_5", "fe80::15", 400),
    IB("mlx5_6", "fe80::16", 400),
    IB("mlx5_7", "fe80::17", 400),
    ROCE("front0", "2001:db8::1", 25),
    ROCE("front1", "2001:db8::2", 25),
    ROCE("routed0", "2001:db8:1::1", 400, .node = 1),
    ROCE("routed1", "2001:db8:2::1", 400, .node = 1),
    ROCE("mlx5_bond_0", "::ffff:192.0.2.3", 100, .bond = 2, .global_class = 162),
    IB("partitioned0", "fe80::20", 100, .pkeys = {0x7fff, 0x8001}),
    IB("edr0", "fe80::21", 100),
    IB("edr1", "fe80::22", 100),
    IB("small0", "fe80::23", 100, .max_qp = 64, .max_cqe = 1024),
    IB("broken0", "fe80::24", 100, .is_broken = true),
    {"island0", "fe80::25", ISLAND, .gbits = 100},
    ROCE("irdma0", "::ffff:192.0.2.4", 100, .no_srq = true),
    ROCE("bnxt_re0", "::ffff:192.0.2.5", 100, .max_inline = 96),
    ROCE("slow0", "::ffff:192.0.2.6", 100, .handle_ms = 300),
    ROCE("iwarp0", "::ffff:192.0.2.7", 100, .transport = IBV_TRANSPORT_IWARP),
    {"efa0", "fe80::30", CLOUD, 100, .max_inline = 32, .transport = IBV_TRANSPORT_UNSPECIFIED,
     .no_srq = true, .no_rc = true},
};
const int device_count = COUNT(devices);

static const char *sysfs;

/* Writes a line to the file at a path under the root, and makes its folders. */
__attribute__((format(printf, 2, 3))) static void put(const char *line, const char *format, ...)
{
    char path[PATH_MAX];
    int start = sprintf(path, "%s/", sysfs);
    va_list arguments;

    va_start(arguments, format);
    vsprintf(path + start, format, arguments);
    va_end(arguments);
    for (char *slash = path + start; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = 0;
        mkdir(path, 0755);
    }
    FILE *file = fopen(path, "w");
    fprintf(file, "%s\n", line);
    fclose(file);
}

static const char *text(const char *format, int number)
{
    static char line[64];

    snprintf(line, sizeof(line), format, number);
    return line;
}

uint16_t pkey_of(const device_t *device, int index)
{
    return device->pkeys[(index + device->pkey_shift) % 2];
}

/* Makes a folder under the root, and a link to it. */
static void link_to(const char *folder, const char *format, const char *name)
{
    char path[PATH_MAX], target[PATH_MAX];

    put("", "%s/uevent", folder);
    sprintf(target, "%s/%s", sysfs, folder);
    sprintf(path + sprintf(path, "%s/", sysfs), format, name);
    if (symlink(target, path) < 0) {
        perror(path);
    }
}

/* Device n is at bus 0x40 + n. It shares a switch with a GPU at bus 0x80 + n. */
static void write_place(const device_t *device)
{
    int index = device - devices;
    char folder[128], gpu[32];
    int start = sprintf(folder, "devices/pci0000:%d0/0000:%d0:01.0/0000:%02x:00.0/", device->node,
                        device->node, 0x20 + index);

    put("", "class/infiniband/%s/uevent", device->name);
    put("", "bus/pci/devices/uevent");
    sprintf(folder + start, "0000:%02x:00.0", 0x40 + index);
    link_to(folder, "class/infiniband/%s/device", device->name);
    sprintf(gpu, "0000:%02x:00.0", 0x80 + index);
    strcpy(folder + start, gpu);
    put(text("%d", device->node), "%s/numa_node", folder);
    link_to(folder, "bus/pci/devices/%s", gpu);
    link_to(strncmp(device->name, "mlx5", 4) ? "bus/pci/drivers/other" : "bus/pci/drivers/mlx5_core",
            "class/infiniband/%s/device/driver", device->name);
}

static void write_device(const device_t *device)
{
#define PORT "class/infiniband/%s/ports/1/"
    const char *name = device->name;

    put(text("%d", device->node), "class/infiniband/%s/device/numa_node", name);
    put(text("%d Gb/sec (4X)", device->gbits), PORT "rate", name);
    put(device->unplugged ? "1: DOWN" : "4: ACTIVE", PORT "state", name);
    put(device->gid, PORT "gids/0", name);
    put("RoCE v2", PORT "gid_attrs/types/0", name);
    put(device->bond ? "bond0" : "eth9", PORT "gid_attrs/ndevs/0", name);
    for (int index = 0; index < 2; index++) {
        put(text("0x%04x", pkey_of(device, index)), PORT "pkeys/%d", name, index);
    }
    if (device->bond) {
        put(text("%d", device->bond), "class/net/bond0/bonding/ad_num_ports");
    }
    if (device->global_class) {
        put(text("Global tclass=%d", device->global_class),
            "class/infiniband/%s/tc/1/traffic_class", name);
    }
}

void write_sysfs(const char *root)
{
    sysfs = root;
    for (device_t *device = devices; device < devices + device_count; device++) {
        inet_pton(AF_INET6, device->gid, &device->raw_gid);
        device->lid = device->is_ethernet || device->network == CLOUD ? 0 : 1 + device - devices;
        device->pkeys[0] = device->pkeys[0] ?: 0xffff;
        device->max_inline = device->max_inline ?: MAX_INLINE;
        device->max_qp = device->max_qp ?: 1 << 17;
        write_place(device);
        write_device(device);
    }
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) {
        put("", "devices/system/cpu/cpu%d/node0", cpu);
    }
}

description_t describe(const device_t *device)
{
    int reads = device->no_rc ? 0 : 16;
    description_t it = {
        .transport = device->transport,
        .device = {.node_guid = htobe64(0x100 + device - devices),
                   .sys_image_guid = htobe64(0x200 + (device - devices) / 2),
                   .max_qp = device->max_qp,
                   .max_qp_wr = 1 << 15,
                   .max_sge = device->no_rc ? 2 : MAX_SEGMENTS,
                   .max_cqe = device->max_cqe ?: 1 << 22,
                   .max_qp_rd_atom = reads,
                   .max_qp_init_rd_atom = reads,
                   .atomic_cap = reads ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
                   .max_srq = device->no_srq ? 0 : 1 << 16,
                   .max_srq_wr = 32767,
                   .phys_port_cnt = 1},
        .port = {.state = device->unplugged ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
                 .active_mtu = IBV_MTU_4096,
                 .gid_tbl_len = 1,
                 .pkey_tbl_len = 2,
                 .lid = device->lid,
                 .link_layer = device->is_ethernet ? IBV_LINK_LAYER_ETHERNET
                               : device->lid       ? IBV_LINK_LAYER_INFINIBAND
                                                   : IBV_LINK_LAYER_UNSPECIFIED}};

    strcpy(it.name, device->name);
    return it;
}

/* The device that a packet reaches, if any. Within one device it needs no cable. */
device_t *addressed(const device_t *from, const struct ibv_ah_attr *to)
{
    for (device_t *it = devices; it < devices + device_count; it++) {
        bool is_named = it->lid ? it->lid == to->dlid
                                : to->is_global && !memcmp(&it->raw_gid, &to->grh.dgid, 16);

        if (is_named && it->network == from->network) {
            return it == from || !(it->unplugged || from->unplugged) ? it : NULL;
        }
    }
    return NULL;
}

/* Changes a setting, or reads a counter and then sets it unless `value` is negative. */
long control(const char *device_name, const char *name, long value)
{
    for (device_t *device = devices; device < devices + device_count; device++) {
        long *field = NULL, before;

#define MATCH(it) field = strcmp(name, #it) ? field : &device->it;
        SETTINGS(MATCH)
        COUNTERS(MATCH)
        if (!field || strcmp(device->name, device_name)) {
            continue;
        }
        before = *field;
        *field = value < 0 ? before : value;
        if (*field != before && field <= &device->pkey_shift) {
            write_device(device);
            if (field == &device->unplugged) {
                announce(device, value ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
            } else if (field >= &device->lid) {
                announce(device, field == &device->lid ? IBV_EVENT_LID_CHANGE : IBV_EVENT_PKEY_CHANGE);
            }
        }
        return before;
    }
    return -ENOENT;
}
