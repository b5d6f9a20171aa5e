/* Time the way to a machine and back, by connecting to a TCP port that it refuses.
 *
 *   round-trip ADDRESS PORT COUNT
 *
 * Prints the seconds of each try. Exit status: 0 all were refused; 3 one got no answer; 4 one was accepted.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { NO_ANSWER = 3, ACCEPTED = 4, PATIENCE_SECONDS = 40, PAUSE_MICROSECONDS = 2000 };

int main(int argc, char **argv)
{
    struct sockaddr_in far = {.sin_family = AF_INET};
    if (argc != 4 || inet_pton(AF_INET, argv[1], &far.sin_addr) != 1)
        errx(2, "usage: round-trip ADDRESS PORT COUNT");
    far.sin_port = htons(atoi(argv[2]));

    for (int left = atoi(argv[3]); left > 0; left--) {
        struct timespec began, ended;
        /* Long enough for a bridge that runs the spanning tree protocol to open a new port. */
        struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
        int connection = socket(AF_INET, SOCK_STREAM, 0);
        if (connection < 0 || setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience))
            err(1, "socket");
        clock_gettime(CLOCK_MONOTONIC, &began);
        if (connect(connection, (const struct sockaddr *)&far, sizeof far) == 0)
            return ACCEPTED;
        if (errno != ECONNREFUSED)
            return NO_ANSWER;
        clock_gettime(CLOCK_MONOTONIC, &ended);
        printf("%.9f\n", (ended.tv_sec - began.tv_sec) + (ended.tv_nsec - began.tv_nsec) / 1e9);
        close(connection);
        usleep(PAUSE_MICROSECONDS);
    }
    return 0;
}
