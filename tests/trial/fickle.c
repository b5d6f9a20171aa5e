/* A server whose replies change in the way that the path names. "Busy" is more than three open connections. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ORDERS "{\"orders\": [{\"item\": \"tea\", \"count\": 2}], \"page\": 1}"
#define IS(name) !strcmp(path, name)

static _Atomic long connections, posts, asked[4096];

static int reply(int peer, int status, const char *body)
{
    return dprintf(peer, "HTTP/1.1 %d X\r\nConnection: keep-alive\r\nContent-Length: %zu\r\n\r\n%s", status,
                   strlen(body), body);
}

static char *random_words(char *text, int bytes)
{
    for (int at = 0; at < bytes; at++)
        text[at] = at % 6 == 5 ? ' ' : 'a' + random() % 26;
    text[bytes] = 0;
    return text;
}

/* 0 closes the connection. */
static int answer(int peer, const char *method, const char *path, long on_connection)
{
    unsigned place = 0;
    for (const char *each = path; *each; each++)
        place = 31 * place + *each;
    long number = ++asked[place % 4096];
    int is_busy = connections > 3;
    char text[9000];
    /* vegeta opens another connection only when all are in use. */
    if (on_connection == 1 && !IS("/http-1.0") && !IS("/until-close"))
        usleep(20000);

    if (IS("/redirects"))
        return number > 30 ? reply(peer, 302, "") : reply(peer, 200, ORDERS);
    /* Slowly, so that these few are more than the tolerated share on a fast machine too. */
    if (IS("/redirects-for-a-while"))
        return usleep(1000), number > 20 && number < 60 ? reply(peer, 302, "") : reply(peer, 200, ORDERS);
    if (IS("/error-text"))
        return reply(peer, 200, is_busy ? "too many connections" : ORDERS);
    if (IS("/same-length"))
        return reply(peer, 200, is_busy ? "nope" : "fine");
    if (IS("/every-tenth"))
        return reply(peer, 200, number % 10 ? ORDERS : "{\"error\": \"pool exhausted\"}");
    if (IS("/old-connection"))
        return reply(peer, 200, on_connection > 5 ? "" : ORDERS);
    if (IS("/stub-for-random"))
        return reply(peer, 200, is_busy ? "sorry" : random_words(text, 500 + random() % 3000));
    if (IS("/rare-500"))
        return reply(peer, is_busy ? 500 : 200, ORDERS);
    if (IS("/rare-drop"))
        return is_busy ? 0 : reply(peer, 200, ORDERS);
    if (IS("/always-error"))
        return reply(peer, 200, "{\"data\": null, \"errors\": [{\"message\": \"no such field\"}]}");

    if (IS("/random"))
        return reply(peer, 200, random_words(text, 1 + random() % 8000));
    if (IS("/ids"))
        return sprintf(text, "{\"id\": %ld, \"trace\": \"%lx\"}", number * number, random()), reply(peer, 200, text);
    if (IS("/list") && *method == 'P')
        return sprintf(text, "{\"id\": %ld}", ++posts), reply(peer, 201, text);
    if (IS("/list")) {
        char *end = stpcpy(text, "[");
        for (long item = 0, count = posts; item < count && item < 500; item++)
            end += sprintf(end, "{\"id\": %ld},", item);
        return strcpy(end, "{}]"), reply(peer, 200, text);
    }
    if (IS("/seldom-other"))
        return reply(peer, 200, number % 7 ? "heads" : "tails");
    if (IS("/204"))
        return dprintf(peer, "HTTP/1.1 204 No Content\r\n\r\n");
    if (IS("/empty"))
        return reply(peer, 200, "");
    if (IS("/304"))
        return dprintf(peer, "HTTP/1.1 304 Not Modified\r\n\r\n");
    if (IS("/304-with-length") || *method == 'H')
        return dprintf(peer, "HTTP/1.1 %d X\r\nContent-Length: 9\r\n\r\n", *method == 'H' ? 200 : 304);
    if (IS("/shortened"))
        return reply(peer, 301, "");
    if (IS("/chunked")) {
        dprintf(peer, "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3;x=y\r\nhel\r\nA\r");
        return dprintf(peer, "\nlo, world!\r\n0\r\nTrailer: 1\r\n\r\n");
    }
    if (IS("/http-1.0"))
        return dprintf(peer, "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok"), 0;
    if (IS("/until-close"))
        return dprintf(peer, "HTTP/1.0 200 OK\r\n\r\nok"), 0;
    if (IS("/hints"))
        dprintf(peer, "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n");
    if (IS("/hints") || IS("/upload"))
        usleep(50000);
    return reply(peer, 200, "ok");
}

static void *serve(void *argument)
{
    int peer = (long)argument;
    FILE *in = fdopen(peer, "r");
    char line[4096], method[16], path[256];
    connections++;
    for (long number = 1; fgets(line, sizeof line, in) && sscanf(line, "%15s %255s", method, path) == 2; number++) {
        long body = 0;
        while (fgets(line, sizeof line, in) && *line != '\r') {
            sscanf(line, "Content-Length: %ld", &body);
            if (!strncasecmp(line, "Expect:", 7))
                dprintf(peer, "HTTP/1.1 100 Continue\r\n\r\n");
        }
        while (body-- > 0)
            getc(in);
        if (answer(peer, method, path, number) <= 0)
            break;
    }
    connections--;
    return fclose(in), NULL;
}

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    signal(SIGPIPE, SIG_IGN);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 128))
        return 1;
    for (pthread_t thread;; pthread_detach(thread))
        pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
}
