#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static int fill(size_t megabytes)
{
    volatile char *block = malloc(megabytes << 20);
    for (size_t at = 0; block && at < megabytes << 20; at += 4096)
        block[at] = 1;
    return block != NULL;
}

static void count(const char *name, long value)
{
    printf("@sealbench metric %s %ld -\n", name, value);
}

static void report_confinement(void)
{
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    int variables = 0;
    while (environ[variables])
        variables++;
    count("uid", getuid());
    count("cpus", CPU_COUNT(&cpus));
    count("variables", variables);
    count("sees_host", access("/usr/bin/env", F_OK) == 0);
    count("writes_root", open("/etc/new", O_CREAT | O_WRONLY, 0644) >= 0);
    count("writes_tmp", open("/tmp/new", O_CREAT | O_EXCL | O_WRONLY, 0644) >= 0);
}

static void *use_stack(void *kilobytes)
{
    volatile char frame[(size_t)kilobytes << 10];
    for (size_t left = sizeof frame; left; left -= 1024)
        frame[left - 1] = 1;
    return NULL;
}

int main(int argc, char **argv)
{
    const char *trick = argv[1];
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("@sealbench begin");
    if (!strcmp(trick, "spin")) {
        fill(atoi(argv[3]));
        while (cpu_seconds() < atof(argv[2])) {}
    } else if (!strcmp(trick, "text")) {
        for (int i = 2; i < argc; i++)
            printf("<%s>\n", argv[i]);
        printf("<%s>\n", getenv("GREETING"));
    } else if (!strcmp(trick, "confined")) {
        report_confinement();
    } else if (!strcmp(trick, "deep")) {
        pthread_t thread;
        use_stack((void *)4096);
        if (pthread_create(&thread, NULL, use_stack, (void *)4096) || pthread_join(thread, NULL))
            return 1;
        printf("<%s>\n", getenv("MALLOC_ARENA_MAX"));
    } else if (!strcmp(trick, "crash")) {
        puts("last words");
        __builtin_trap();
    } else if (!strcmp(trick, "hang")) {
        puts("last words");
        for (;;)
            sleep(1);
    } else if (!strcmp(trick, "chatty")) {
        static char lines[1 << 16];
        memset(lines, '\n', sizeof lines);
        for (int i = 0; i < 3200; i++) {
            fwrite(lines, 1, sizeof lines, stdout);
            if (i == 1600)
                printf("@sealbench metric %s\n", argv[2]);
        }
    } else if (!strcmp(trick, "report")) {
        printf("@sealbench metric %s\n", argv[2]);
    } else if (!strcmp(trick, "family")) {
        fill(atoi(argv[2]));
        for (int i = 0; i < 6; i++)
            if (fork() == 0)
                return fill(atoi(argv[3])) && pause();
        sleep(2);
    } else if (!strcmp(trick, "share")) {
        count("fresh", shmget(0x5ea1, 4096, IPC_CREAT | IPC_EXCL | 0600) >= 0);
    } else if (!strcmp(trick, "hoard")) {
        for (int i = 0; i < 256; i++)
            if (!fill(4)) {
                puts("@sealbench fail out of room");
                return 1;
            }
    }
    puts("@sealbench metric time 1 s\n@sealbench end");
    // In a unikernel a program may write to the ACPI port, as a newer loader does when the program exits.
    if (!strcmp(trick, "power-off"))
        outw(0x2000, 0x604);
    return strcmp(trick, "bad-exit") ? 0 : 3;
}
