/*
 * fabric COMMAND...
 *
 * Runs a command on the stand-in's devices, and serves their objects until it ends. It fails if the
 * command does, or if a rule of the verbs interface was broken meanwhile.
 */
#include "fabric.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

enum { MAX_OBJECTS = 1 << 24, MAX_CLIENTS = 1 << 16 };

/* By handle, which is also a queue pair's number and a region's key. None is used twice. */
static object_t *objects[MAX_OBJECTS];
static uint32_t first_handle = 1, next_handle = 1;
static client_t *clients[MAX_CLIENTS]; /* by socket */
static bool has_violation;

void violation(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("fabric: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    has_violation = true;
}

object_t *find(uint32_t handle, verb_t kind)
{
    object_t *object = objects[handle % MAX_OBJECTS];

    return object && object->kind == kind ? object : NULL;
}

void tell(const client_t *client, event_t event)
{
    if (write(client->events, &event, sizeof(event)) < 0 && errno == EAGAIN) {
        violation("nobody reads a device's events");
    }
}

void announce(const device_t *device, enum ibv_event_type type)
{
    for (int i = 0; i < MAX_CLIENTS; i++) {
        if (clients[i] && clients[i]->device == device) {
            tell(clients[i], (event_t){type, 0});
        }
    }
}

/* Returns the end to write to, which never blocks. */
static int open_pipe(int *reader)
{
    int ends[2] = {-1, -1};

    if (pipe(ends) == 0) {
        fcntl(ends[1], F_SETFL, O_NONBLOCK);
    }
    *reader = ends[0];
    return ends[1];
}

static size_t ring_size(const object_t *cq)
{
    return sizeof(ring_t) + cq->size * sizeof(struct ibv_wc);
}

static long refusal(const client_t *client, const call_t *call)
{
    const device_t *device = client->device;
    bool is_reliable = call->init.qp_type == IBV_QPT_RC;

    switch (call->verb) {
    case NEW_SRQ:
        return device->no_srq ? -EOPNOTSUPP : 0;
    case NEW_MR:
        return is_accessible(client->pid, call->backing, call->length,
                             call->count & IBV_ACCESS_LOCAL_WRITE)
                   ? 0
                   : -EFAULT;
    case NEW_QP:
        return device->is_broken                                          ? -EIO
               : is_reliable && device->no_rc                             ? -EOPNOTSUPP
               : is_reliable && device->rc_pairs >= device->max_qp        ? -ENOMEM
               : (int)call->init.cap.max_inline_data > device->max_inline ? -EINVAL
               : (int)call->init.cap.max_send_sge > describe(device).device.max_sge ? -EINVAL
                                                                                    : 0;
    default:
        return 0;
    }
}

static long create(client_t *client, const call_t *call, int *given)
{
    device_t *device = client->device;
    long refused = refusal(client, call);

    if (refused) {
        return refused;
    }
    object_t *it = objects[next_handle] = malloc(sizeof(*it));
    *it = (object_t){call->verb, client, next_handle++, call->count, call->address,
                     .length = call->length, .backing = call->backing};
    if (it->kind == NEW_CHANNEL) {
        it->fd = open_pipe(given);
    } else if (it->kind == NEW_CQ) {
        it->cq = call->other;
        *given = memfd_create("completions", 0);
        if (ftruncate(*given, ring_size(it)) == 0) {
            it->ring = mmap(NULL, ring_size(it), PROT_READ | PROT_WRITE, MAP_SHARED, *given, 0);
        }
    } else if (it->kind == NEW_QP) {
        it->cq = call->handle;
        it->srq = call->other;
        it->init = call->init;
        it->size = call->init.cap.max_recv_wr;
        device->rc_pairs += it->init.qp_type == IBV_QPT_RC;
        if (device->rc_pairs > device->most_rc_pairs) {
            device->most_rc_pairs = device->rc_pairs;
        }
    }
    device->registrations += it->kind == NEW_MR;
    return it->handle;
}

static void destroy(object_t *it)
{
    it->owner->device->rc_pairs -= it->kind == NEW_QP && it->init.qp_type == IBV_QPT_RC;
    clear_queues(it);
    if (it->kind == NEW_CHANNEL) {
        close(it->fd);
    } else if (it->kind == NEW_CQ) {
        munmap(it->ring, ring_size(it));
    }
    objects[it->handle] = NULL;
    free(it);
}

static long modify(object_t *pair, const struct ibv_qp_attr *to, int mask)
{
    struct ibv_qp_attr *state = &pair->state;

#define TAKE(bit, field) state->field = mask & bit ? to->field : state->field
    TAKE(IBV_QP_PKEY_INDEX, pkey_index);
    TAKE(IBV_QP_QKEY, qkey);
    TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
    TAKE(IBV_QP_AV, ah_attr);
    TAKE(IBV_QP_DEST_QPN, dest_qp_num);
    TAKE(IBV_QP_RQ_PSN, rq_psn);
    TAKE(IBV_QP_SQ_PSN, sq_psn);
    TAKE(IBV_QP_TIMEOUT, timeout);
    TAKE(IBV_QP_RETRY_CNT, retry_cnt);
    TAKE(IBV_QP_RNR_RETRY, rnr_retry);
    if (to->qp_state == IBV_QPS_ERR) {
        fail_pair(pair);
    } else if (to->qp_state == IBV_QPS_RESET) {
        clear_queues(pair);
    } else if (to->qp_state != state->qp_state + 1) {
        return -EINVAL;
    }
    state->qp_state = to->qp_state;
    return 0;
}

static answer_t serve(client_t *client, const call_t *call, int *given)
{
    object_t *object = objects[call->handle % MAX_OBJECTS];
    answer_t answer = {0};

    switch (call->verb) {
    case DESCRIBE:
        if (call->handle < (unsigned)device_count) {
            answer.description = describe(&devices[call->handle]);
        } else {
            answer.result = -ENODEV;
        }
        break;
    case OPEN:
        client->device = &devices[call->handle];
        client->events = open_pipe(given);
        break;
    case RESOLVE:
        /* On Ethernet the kernel asks the neighbour, and waits a second for a silent one. */
        client->device->handles++;
        answer.delay_ms = client->device->handle_ms;
        if (client->device->is_ethernet && !addressed(client->device, &call->attributes.ah_attr)) {
            answer = (answer_t){-ETIMEDOUT, .delay_ms = 1000};
        }
        break;
    case MODIFY:
        answer.result = modify(object, &call->attributes, call->count);
        break;
    case DESTROY:
        client->device->lost_receives += object->taken != NULL;
        destroy(object);
        break;
    case POST_SEND:
        answer.result = post_sends(object, call->work, call->count);
        break;
    case POST_RECV:
        answer.result = post_receives(object, call->work, call->count);
        break;
    case CONTROL:
        answer.result = control(call->words[0], call->words[1], call->address);
        break;
    default:
        answer.result = create(client, call, given);
    }
    return answer;
}

static void dismiss(client_t *client)
{
    if (client->device) {
        for (uint32_t handle = next_handle - 1; handle >= first_handle; handle--) {
            if (objects[handle] && objects[handle]->owner == client) {
                destroy(objects[handle]);
            }
        }
        while (first_handle < next_handle && !objects[first_handle]) {
            first_handle++;
        }
        close(client->events);
    }
    close(client->socket);
    clients[client->socket] = NULL;
    free(client);
}

static void attend(client_t *client)
{
    static _Alignas(call_t) char space[sizeof(call_t) + MAX_CHAIN * sizeof(work_t)];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    int given = -1;

    if (recv(client->socket, space, sizeof(space), 0) <= 0) {
        dismiss(client);
        return;
    }
    answer_t answer = serve(client, (call_t *)space, &given);
    struct msghdr message = {.msg_iov = &(struct iovec){&answer, sizeof(answer)}, .msg_iovlen = 1};
    if (given >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &given, sizeof(int));
    }
    sendmsg(client->socket, &message, 0);
    if (given >= 0) {
        close(given);
    }
}

static void watch(int set, int fd)
{
    epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void admit(int set, int listener)
{
    struct ucred peer;
    int fd = accept(listener, NULL, NULL);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0) {
        clients[fd] = malloc(sizeof(client_t));
        *clients[fd] = (client_t){.socket = fd, .pid = peer.pid};
        watch(set, fd);
    }
}

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *status,
                        __attribute__((unused)) int type, __attribute__((unused)) struct FTW *place)
{
    return remove(path);
}

int main(int count, char **arguments)
{
    char root[] = "/tmp/standin.XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), status;
    sigset_t ends;

    if (count < 2 || !mkdtemp(root)) {
        fputs("usage: fabric COMMAND...\n", stderr);
        return 2;
    }
    write_sysfs(root);
    sprintf(address.sun_path, "%s/fabric", root);
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 4096)) {
        perror("fabric");
        return 2;
    }
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    sigemptyset(&ends);
    sigaddset(&ends, SIGCHLD);
    sigprocmask(SIG_BLOCK, &ends, NULL);
    pid_t command = fork();
    if (!command) {
        sigprocmask(SIG_UNBLOCK, &ends, NULL);
        setenv("SYSFS_PATH", root, 1);
        setenv("LD_LIBRARY_PATH", dirname(realpath("/proc/self/exe", NULL)), 1);
        execvp(arguments[1], arguments + 1);
        perror(arguments[1]);
        _exit(127);
    }
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max < MAX_CLIENTS ? files.rlim_max : MAX_CLIENTS;
    setrlimit(RLIMIT_NOFILE, &files);

    int set = epoll_create1(0), ended = signalfd(-1, &ends, 0);
    watch(set, listener);
    watch(set, ended);
    for (struct epoll_event event = {.data.fd = -1}; event.data.fd != ended;) {
        if (epoll_wait(set, &event, 1, retry_waiting() ? 2 : -1) < 1 || event.data.fd == ended) {
            continue;
        }
        if (event.data.fd == listener) {
            admit(set, listener);
        } else {
            attend(clients[event.data.fd]);
        }
    }
    waitpid(command, &status, 0);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return status || has_violation;
}
