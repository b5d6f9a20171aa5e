/* An API that checks every byte of what it is sent, and logs the first token that it sees. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic long posts, gets, tokens;

static int status_of(const char *request, const char *body)
{
    if (!strncmp(request, "GET /health ", 12))
        return 200;
    const char *token = strstr(request, "\r\nAuthorization: ");
    if (token && !tokens++)
        dprintf(1, "first token: %.*s\n", (int)strcspn(token + 2, "\r"), token + 2);
    if (!strstr(request, "\r\nAuthorization: Bearer s3cret-]]\"$(token)\\n\r\n"))
        return 401;
    if (!strncmp(request, "GET /orders ", 12))
        return gets++, 200;
    int is_order = !strncmp(request, "POST /orders ", 13) && strstr(request, "Content-Type: application/json\r");
    if (!is_order || strcmp(body, "{\"item\": \"tea\", \"count\": 2}"))
        return 400;
    if (++posts == 50)
        dprintf(1, "gets for 50 posts: %ld\n", gets);
    return 201;
}

static void *serve(void *client)
{
    FILE *in = fdopen((long)client, "r");
    setsockopt((long)client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (;;) {
        char request[4096] = "", body[4096] = "", reply[64];
        for (size_t size = 0; !strstr(request, "\r\n\r\n"); size = strlen(request))
            if (!fgets(request + size, sizeof request - size, in))
                return fclose(in), NULL;
        const char *length = strcasestr(request, "Content-Length: ");
        if (length && fread(body, 1, atoi(length + 16) % sizeof body, in) == 0 && atoi(length + 16))
            return fclose(in), NULL;
        int size = sprintf(reply, "{\"up\": true, \"id\": %06ld}", random() % 1000000);
        dprintf((long)client, "HTTP/1.1 %d X\r\nConnection: keep-alive\r\nContent-Length: %d\r\n\r\n%s",
                status_of(request, body), size, reply);
    }
}

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    signal(SIGPIPE, SIG_IGN);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 64))
        return 1;
    for (pthread_t thread;; pthread_detach(thread))
        pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
}
