/* with-latencies THREADS PGBENCH [ARG]...: run pgbench with --log, and add the lines
 *
 *   percentile RANK MICROSECONDS
 *
 * to its report. Its logs are pipes, since a fast server would fill the client's memory with them.
 */
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Steps of half a percent, up to hours. */
enum { STEPS_PER_E = 200, BUCKETS = 5000 };

struct log {
    pthread_t reader;
    int from_pgbench, held_open;
    long counts[BUCKETS], longest;
};

static void *read_log(void *argument)
{
    struct log *own = argument;
    FILE *file = fdopen(own->from_pgbench, "r");
    /* The client, the transaction, and its time. A failed one has a word there. */
    for (char line[256], *field, *end; fgets(line, sizeof line, file);) {
        strtol(line, &field, 10);
        strtol(field, &field, 10);
        long time = strtol(field, &end, 10), bucket = STEPS_PER_E * log(time > 1 ? time : 1);
        if (end != field) {
            own->counts[bucket < BUCKETS ? bucket : BUCKETS - 1]++;
            own->longest = time > own->longest ? time : own->longest;
        }
    }
    return NULL;
}

static void print_percentiles(const struct log *logs, int threads)
{
    static const double ranks[] = {1, 10, 20, 30, 40, 50, 60, 70, 75, 80, 90, 95, 97.5, 99, 99.5, 99.9, 99.99};
    static long counts[BUCKETS];
    long total = 0, longest = 0, below = 0;
    for (const struct log *each = logs; each < logs + threads; each++) {
        longest = each->longest > longest ? each->longest : longest;
        for (int bucket = 0; bucket < BUCKETS; bucket++) {
            counts[bucket] += each->counts[bucket];
            total += each->counts[bucket];
        }
    }
    for (size_t rank = 0, bucket = 0; total && rank < sizeof ranks / sizeof *ranks; rank++) {
        while (below + counts[bucket] < ranks[rank] / 100 * total)
            below += counts[bucket++];
        printf("percentile %g %.0f\n", ranks[rank], fmin(exp((bucket + 0.5) / STEPS_PER_E), longest));
    }
    if (total)
        printf("percentile 100 %ld\n", longest);
}

int main(int argc, char **argv)
{
    int threads = argc > 2 ? atoi(argv[1]) : 0, go[2], status;
    struct log *logs = calloc(threads, sizeof *logs);
    if (threads < 1 || !logs || chdir("/tmp") || pipe(go))
        errx(2, "usage: with-latencies THREADS PGBENCH [ARG]...");
    /* The logs' names hold pgbench's process id, so it waits until they are there. */
    pid_t pgbench = fork();
    if (pgbench == 0 && read(go[0], &status, 1) == 1)
        execv(argv[2], argv + 2);
    if (pgbench <= 0)
        err(127, "%s", argv[2]);
    for (int thread = 0; thread < threads; thread++) {
        char name[64];
        struct log *own = logs + thread;
        snprintf(name, sizeof name, thread ? "pgbench_log.%d.%d" : "pgbench_log.%d", pgbench, thread);
        /* A writer of our own keeps the reader from waiting for one, or from ending early. */
        if (mkfifo(name, 0600) || (own->held_open = open(name, O_RDWR)) < 0
            || (own->from_pgbench = open(name, O_RDONLY)) < 0 || pthread_create(&own->reader, NULL, read_log, own))
            err(1, "%s", name);
    }
    if (write(go[1], "", 1) != 1 || waitpid(pgbench, &status, 0) < 0)
        err(1, "pgbench");
    for (struct log *each = logs; each < logs + threads; each++) {
        close(each->held_open);
        pthread_join(each->reader, NULL);
    }
    print_percentiles(logs, threads);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
