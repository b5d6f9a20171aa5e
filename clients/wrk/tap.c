/* A library that wrk and wrk2 preload, and that tallies the replies as they read them.
 *
 * Their own hook for a reply copies it all into Lua, which is slow, and does not say which request it answers.
 * The tap also blanks out interim replies, such as 100 Continue, which both tools would count.
 * wrk forgets the requests that are unanswered at a run's end, so the report has a line for each connection that had
 * then been silent for long while others were served:
 *
 *   @silent MILLISECONDS
 *
 * It does nothing until requests.lua starts it.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "tally.h"

#define NEXT(name) ({ static __typeof__(name) *next; next ?: (next = dlsym(RTLD_NEXT, #name)); })

int SSL_read(void *session, void *data, int room);
int SSL_write(void *session, const void *data, int bytes);
int SSL_get_fd(const void *session);
int SSL_get_error(const void *session, int result);
enum { SSL_WANTS_TO_READ = 2, SSL_WANTS_TO_WRITE = 3 };

enum { MOST_SOCKETS = 1 << 16, LONGEST_CYCLE = 1000, STATUS_AT = sizeof "HTTP/1.1", SHORTEST_SILENCE_MS = 1000 };
enum part { STATUS_LINE, HEADERS, BODY, BODY_UNTIL_CLOSE, CHUNK_SIZE, CHUNK, CHUNK_END, TRAILERS };

static struct connection {
    enum part part;
    /* Of the request that the next reply answers, in the cycle. */
    unsigned turn;
    int is_waiting, has_ended, is_chunked;
    unsigned status;
    long long left, length;
    /* The start of the line that is being read. */
    size_t line_bytes;
    char line[64];
    unsigned char head[HEAD_BYTES];
} *connections[MOST_SOCKETS];

/* For each open socket, the millisecond at which it last connected, sent or received. */
static long long active_at[MOST_SOCKETS];

static enum { OFF, PLAIN, TLS } mode;
static unsigned cycle[LONGEST_CYCLE], cycle_length;
/* One more than the turn of the request that this thread is about to write. */
static __thread __attribute__((tls_model("initial-exec"))) unsigned announced;

/* `requests` gives each turn's place in the mix. */
void tap_start(int uses_tls, const unsigned *requests, unsigned count)
{
    cycle_length = at_most(count, LONGEST_CYCLE);
    memcpy(cycle, requests, cycle_length * sizeof *cycle);
    mode = uses_tls ? TLS : PLAIN;
}

void tap_announce(unsigned turn)
{
    announced = turn + 1;
}

static void note_activity(int socket)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    long long milliseconds = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
    /* Threads share these cache lines, so they are written seldom. */
    if (socket >= 0 && socket < MOST_SOCKETS && active_at[socket] != milliseconds)
        active_at[socket] = milliseconds;
}

static void print_silences(FILE *report)
{
    long long latest = 0;
    for (int socket = 0; socket < MOST_SOCKETS; socket++)
        latest = active_at[socket] > latest ? active_at[socket] : latest;
    for (int socket = 0; socket < MOST_SOCKETS; socket++)
        if (active_at[socket] && latest - active_at[socket] >= SHORTEST_SILENCE_MS)
            fprintf(report, "@silent %lld\n", latest - active_at[socket]);
}

__attribute__((destructor)) static void report(void)
{
    if (mode) {
        print_silences(stdout);
        print_tally(stdout);
    }
}

static void end_reply(struct connection *own, unsigned status)
{
    tally(cycle[own->turn++ % cycle_length], status, own->head, own->length);
    own->part = STATUS_LINE;
    own->is_waiting = own->length = 0;
}

/* strtoll has another name in a newer C library than the suite's. */
static long long number(const char *text, int base)
{
    long long value = 0;
    for (text += strspn(text, " \t"); value < 1LL << 56; text++) {
        int letter = *text | 0x20, digit = letter >= 'a' ? letter - 'a' + 10 : *text <= '9' ? *text - '0' : -1;
        if (digit < 0 || digit >= base)
            break;
        value = value * base + digit;
    }
    return value;
}

static void end_headers(struct connection *own)
{
    if (own->status < 200)
        own->part = STATUS_LINE;
    else if (own->is_chunked)
        own->part = CHUNK_SIZE;
    else if (own->left > 0)
        own->part = BODY;
    else if (own->left == 0 || own->status == 204 || own->status == 304)
        end_reply(own, own->status);
    else
        own->part = BODY_UNTIL_CLOSE;
}

static void take_line(struct connection *own, const char *line)
{
    int is_empty = *line == '\r' || !*line;
    if (own->part == STATUS_LINE && strlen(line) > STATUS_AT) {
        own->status = number(line + STATUS_AT, 10) % 1000;
        own->left = -1;
        own->is_chunked = 0;
        own->part = HEADERS;
    } else if (own->part == HEADERS) {
        if (is_empty)
            end_headers(own);
        else if ((*line | 0x20) == 'c' && !strncasecmp(line, "Content-Length:", 15))
            own->left = number(line + 15, 10);
        else if ((*line | 0x20) == 't' && !strncasecmp(line, "Transfer-Encoding:", 18))
            own->is_chunked = strcasestr(line, "chunked") != NULL;
    } else if (own->part == CHUNK_SIZE) {
        own->part = (own->left = number(line, 16)) ? CHUNK : TRAILERS;
    } else if (own->part == CHUNK_END) {
        own->part = CHUNK_SIZE;
    } else if (own->part == TRAILERS && is_empty) {
        end_reply(own, own->status);
    }
}

/* These two give the count of bytes that they took. */
static size_t read_line(struct connection *own, char *data, size_t bytes)
{
    const char *end = memchr(data, '\n', bytes);
    size_t text = end ? (size_t)(end - data) : bytes, earlier = own->line_bytes;
    size_t kept = at_most(text, sizeof own->line - 1 - earlier);
    memcpy(own->line + earlier, data, kept);
    own->line[own->line_bytes += kept] = 0;
    int begins_interim = own->part == STATUS_LINE && own->line_bytes > STATUS_AT && own->line[STATUS_AT] == '1';
    /* The tools skip empty lines before a reply. */
    if (begins_interim || (own->part == HEADERS && own->status < 200))
        memset(data, '\n', text);
    if (end) {
        own->line_bytes = 0;
        take_line(own, own->line);
    }
    return text + (end != NULL);
}

static size_t read_body(struct connection *own, const char *data, size_t bytes)
{
    size_t taken = own->part == BODY_UNTIL_CLOSE ? bytes : at_most(own->left, bytes);
    if (own->length < HEAD_BYTES)
        memcpy(own->head + own->length, data, at_most(taken, HEAD_BYTES - own->length));
    own->length += taken;
    own->left -= taken;
    if (own->part == BODY && !own->left)
        end_reply(own, own->status);
    else if (own->part == CHUNK && !own->left)
        own->part = CHUNK_END;
    return taken;
}

static void sending(int socket)
{
    if (socket <= STDERR_FILENO || socket >= MOST_SOCKETS)
        return;
    struct connection *own = connections[socket] ?: (connections[socket] = calloc(1, sizeof *own));
    if (own) {
        own->turn = announced ? announced - 1 : own->turn;
        own->is_waiting = 1;
    }
    note_activity(socket);
    announced = 0;
}

/* No bytes are the connection's end. */
static void received(int socket, char *data, size_t bytes)
{
    struct connection *own = socket >= 0 && socket < MOST_SOCKETS ? connections[socket] : NULL;
    if (!own || own->has_ended)
        return;
    note_activity(socket);
    if (!bytes) {
        own->has_ended = 1;
        end_reply(own, own->part == BODY_UNTIL_CLOSE ? own->status
                       : own->is_waiting || own->part != STATUS_LINE ? UNANSWERED : CLOSED_WHILE_IDLE);
    }
    for (size_t at = 0; at < bytes;) {
        int in_body = own->part == BODY || own->part == BODY_UNTIL_CLOSE || own->part == CHUNK;
        at += in_body ? read_body(own, data + at, bytes - at) : read_line(own, data + at, bytes - at);
    }
}

/* A server whose queue is full leaves a connection waiting before its first request. */
int connect(int socket, const void *address, unsigned bytes)
{
    if (mode)
        note_activity(socket);
    return NEXT(connect)(socket, address, bytes);
}

ssize_t write(int socket, const void *data, size_t bytes)
{
    if (mode == PLAIN)
        sending(socket);
    return NEXT(write)(socket, data, bytes);
}

ssize_t read(int socket, void *data, size_t room)
{
    ssize_t bytes = NEXT(read)(socket, data, room);
    if (mode == PLAIN && (bytes >= 0 || errno == ECONNRESET))
        received(socket, data, bytes < 0 ? 0 : bytes);
    return bytes;
}

int SSL_write(void *session, const void *data, int bytes)
{
    if (mode == TLS)
        sending(NEXT(SSL_get_fd)(session));
    return NEXT(SSL_write)(session, data, bytes);
}

int SSL_read(void *session, void *data, int room)
{
    int bytes = NEXT(SSL_read)(session, data, room);
    int error = bytes > 0 ? 0 : NEXT(SSL_get_error)(session, bytes);
    if (mode == TLS && error != SSL_WANTS_TO_READ && error != SSL_WANTS_TO_WRITE)
        received(NEXT(SSL_get_fd)(session), data, bytes < 0 ? 0 : bytes);
    return bytes;
}

int close(int socket)
{
    if (mode && socket >= 0 && socket < MOST_SOCKETS) {
        free(connections[socket]);
        connections[socket] = NULL;
        active_at[socket] = 0;
    }
    return NEXT(close)(socket);
}
