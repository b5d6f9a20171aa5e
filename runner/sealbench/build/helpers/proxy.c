/* Pass TCP connections on to a target.
 *
 *   proxy KIND PLACE PORT...
 *
 * KIND is tcp, and PLACE an address; or vsock, and PLACE a guest's number.
 * Each direction of each connection has a thread, so the proxy can use every core that it is given.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

enum { BUFFER_BYTES = 1 << 16, STACK_BYTES = 1 << 18, BACKLOG = 4096, FIRST_PATIENCE_MICROSECONDS = 20000 };

struct link {
    int from, to, port;
};

static const char *kind, *place;
static pthread_attr_t small_stack;
static _Atomic int target_listens;

static int connected(const void *address, socklen_t size)
{
    int far = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    setsockopt(far, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &(struct timeval){60, 0}, sizeof(struct timeval));
    if (connect(far, address, size) == 0)
        return far;
    close(far);
    return -1;
}

static int connect_to_target(int port)
{
    if (!strcmp(kind, "tcp")) {
        struct sockaddr_in address = {AF_INET, htons(port), {inet_addr(place)}, {0}};
        return connected(&address, sizeof address);
    }
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = atoi(place)};
    return connected(&address, sizeof address);
}

static void *copy(void *argument)
{
    const struct link *link = argument;
    char buffer[BUFFER_BYTES];
    ssize_t count;
    setsockopt(link->to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while ((count = read(link->from, buffer, sizeof buffer)) > 0 && write(link->to, buffer, count) == count)
        continue;
    /* After an error nothing more can pass in the other direction either. */
    shutdown(link->to, count ? SHUT_RDWR : SHUT_WR);
    return NULL;
}

/* Gramine may ignore a connection that comes before its program listens, and the wait would count as start
 * time. So the client is sent away to try again. Its attempt stays open, as Gramine stumbles over a reset. */
static void *send_away_soon(void *argument)
{
    usleep(FIRST_PATIENCE_MICROSECONDS);
    if (!target_listens)
        shutdown(((const struct link *)argument)->from, SHUT_RDWR);
    return NULL;
}

static void *serve(void *argument)
{
    struct link *inward = argument;
    pthread_t timer, back;
    int is_timed = !target_listens && pthread_create(&timer, &small_stack, send_away_soon, inward) == 0;
    if ((inward->to = connect_to_target(inward->port)) >= 0) {
        target_listens = 1;
        struct link outward = {inward->to, inward->from, 0};
        if (pthread_create(&back, &small_stack, copy, &outward) == 0) {
            copy(inward);
            pthread_join(back, NULL);
        }
        close(inward->to);
    }
    shutdown(inward->from, SHUT_RDWR);
    if (is_timed)
        pthread_join(timer, NULL);
    close(inward->from);
    free(inward);
    return NULL;
}

static void run_detached(void *(*work)(void *), struct link link)
{
    pthread_t thread;
    struct link *own = malloc(sizeof link);
    if (!own || (*own = link, pthread_create(&thread, &small_stack, work, own)))
        errx(1, "cannot start a thread");
    pthread_detach(thread);
}

static void *accept_all(void *argument)
{
    const struct link *listener = argument;
    for (int near; (near = accept(listener->from, NULL, NULL)) >= 0;)
        run_detached(serve, (struct link){near, -1, listener->port});
    err(1, "accept");
}

int main(int argc, char **argv)
{
    if (argc < 4)
        errx(2, "usage: proxy KIND PLACE PORT...");
    kind = argv[1];
    place = argv[2];
    signal(SIGPIPE, SIG_IGN);
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, STACK_BYTES);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    for (char **port = argv + 3; *port; port++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(*port))};
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, BACKLOG))
            err(1, "port %s", *port);
        run_detached(accept_all, (struct link){listener, -1, atoi(*port)});
    }
    fputs("listening\n", stderr);
    pause();
}
