/* workers COUNT OWN_MB SHARED_MB STAY: fork workers that nobody waits for, and end unless told to stay. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void fill(size_t megabytes)
{
    volatile char *block = malloc(megabytes << 20);
    for (size_t at = 0; at < megabytes << 20; at += 4096)
        block[at] = 1;
}

int main(int argc, char **argv)
{
    int done[2];
    char byte = 0;
    if (argc != 5 || pipe(done))
        return 2;
    fill(atoi(argv[3]));
    for (int i = 0; i < atoi(argv[1]); i++) {
        if (fork() == 0) {
            fill(atoi(argv[2]));
            while (clock() < CLOCKS_PER_SEC / 10) {}
            return write(done[1], &byte, 1) != 1 || pause();
        }
        if (read(done[0], &byte, 1) != 1)
            return 1;
    }
    puts("ready");
    fflush(stdout);
    return atoi(argv[4]) ? pause() : 0;
}
