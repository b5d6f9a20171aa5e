/* moody MOOD: an HTTP server that ignores "Connection: close", and takes 0.2 ms or more for a reply. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 64 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    const char *mood = argv[argc - 1];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
    struct pollfd peers[MOST] = {{socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0}};
    if (!strcmp(mood, "gone") || bind(peers[0].fd, (void *)&address, sizeof address) || listen(peers[0].fd, MOST))
        return 1;
    double started = now(), loaded = 0;
    for (int count = 1; poll(peers, count, -1) > 0;) {
        for (int i = count - 1; i > 0; i--) {
            char request[4096];
            if (!peers[i].revents)
                continue;
            if (read(peers[i].fd, request, sizeof request) <= 0) {
                close(peers[i].fd);
                peers[i] = peers[--count];
                continue;
            }
            loaded = count > 3 ? loaded ?: now() : 0;
            if (i > (!strcmp(mood, "picky") ? 18 : !strcmp(mood, "pickiest") ? 2 : MOST))
                continue;
            usleep(!strcmp(mood, "tiring") && loaded && now() > loaded + 1 ? 30000 : 200);
            if (!strcmp(mood, "starting") && now() < started + 4)
                dprintf(peers[i].fd, "HTTP/1.1 503 Wait\r\nContent-Length: 0\r\n\r\n");
            else if (!strcmp(mood, "chunked"))
                dprintf(peers[i].fd, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n");
            else
                dprintf(peers[i].fd, "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok");
        }
        if (peers[0].revents && count < MOST)
            peers[count++] = (struct pollfd){accept(peers[0].fd, NULL, NULL), POLLIN, 0};
        peers[0].events = !strcmp(mood, "full") && count > 15 ? 0 : POLLIN;
    }
}
