/* Start a program the same way on a host and inside every Linux guest: in process and IPC
 * namespaces of its own, confined to a read-only root, as an ordinary user, with only the given environment.
 *
 *   launch [--root DIR] [--overlay DIR] [--scratch DIR] [--memory BYTES] [--cgroup DIR]
 *          [--user UID:GID] [--workdir DIR] [--in-memory DIR]... [--on-disk DIR]...
 *          [--setup WORD... --end-of-setup]... [--env K=V]... -- PROGRAM [ARG]...
 *
 * Folders are made writable, and setup commands run, between the lines "@sealbench setup begins" and "... ends".
 * When the program ends, so does all that it started, and standard error gets the line
 *   @sealbench exit STATUS CPU_SECONDS PEAK_BYTES
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <grp.h>
#include <limits.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOBODY = 65534, OPEN_FILES = 65536, CANNOT_START = 125, CANNOT_EXECUTE = 127 };
enum { SAMPLE_NANOSECONDS = 50000000, SAMPLES_BETWEEN_EXACT = 20 };

struct writable {
    const char *path;
    int on_disk;
};

struct request {
    const char *root, *overlay, *scratch, *cgroup, *workdir;
    unsigned long long memory;
    unsigned user, group;
    /* Parents come before the folders in them. */
    struct writable *writable;
    /* `setup` holds commands, each ended by a NULL. */
    char **environment, **setup, **command;
};

static void must(int result, const char *what)
{
    if (result < 0)
        err(CANNOT_START, "%s", what);
}

static void write_file(const char *path, const char *text)
{
    int file = open(path, O_WRONLY);
    must(file, path);
    must(write(file, text, strlen(text)), path);
    close(file);
}

static void bind_read_only(const char *source, const char *destination)
{
    struct statvfs before;
    must(statvfs(source, &before), source);
    must(mount(source, destination, NULL, MS_BIND, NULL), destination);
    /* In a user namespace a remount must repeat the restrictions that are already there. */
    unsigned long kept = before.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    must(mount(NULL, destination, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL), destination);
}

static void make_devices(void)
{
    static const char *const devices[] = {"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"};
    must(mount("tmpfs", "dev", "tmpfs", MS_NOSUID, "mode=755"), "/dev");
    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++) {
        must(mknod(devices[i] + 1, S_IFREG, 0), devices[i]);
        must(mount(devices[i], devices[i] + 1, NULL, MS_BIND, NULL), devices[i]);
    }
    must(symlink("/proc/self/fd", "dev/fd"), "/dev/fd");
    must(symlink("/proc/self/fd/0", "dev/stdin"), "/dev/stdin");
    must(symlink("/proc/self/fd/1", "dev/stdout"), "/dev/stdout");
    must(symlink("/proc/self/fd/2", "dev/stderr"), "/dev/stderr");
    must(symlink("/tmp", "dev/shm"), "/dev/shm");
}

static void give_to_user(int folder, const char *name, const struct request *request)
{
    /* An ordinary user's namespace has only the id that will be the user's. */
    if (fchownat(folder, name, request->user, request->group, AT_SYMLINK_NOFOLLOW) < 0 && errno != EINVAL)
        err(CANNOT_START, "%s", name);
}

static int open_folder(int parent, const char *name)
{
    int folder = openat(parent, name, O_DIRECTORY | O_CLOEXEC);
    must(folder, name);
    return folder;
}

/* Closes both folders. */
static void copy_tree(int from, int to, const struct request *request)
{
    static char data[1 << 16];
    DIR *entries = fdopendir(from);
    for (struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        struct stat status;
        ssize_t count;
        if (!strcmp(name, ".") || !strcmp(name, ".."))
            continue;
        must(fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW), name);
        if (S_ISDIR(status.st_mode)) {
            must(mkdirat(to, name, 0755), name);
            copy_tree(open_folder(from, name), open_folder(to, name), request);
        } else if (S_ISLNK(status.st_mode)) {
            must(count = readlinkat(from, name, data, sizeof data - 1), name);
            data[count] = 0;
            must(symlinkat(data, to, name), name);
        } else {
            int source = openat(from, name, O_RDONLY), copy = openat(to, name, O_WRONLY | O_CREAT, status.st_mode);
            while ((count = read(source, data, sizeof data)) != 0)
                must(count > 0 && write(copy, data, count) == count ? 0 : -1, name);
            close(source);
            close(copy);
        }
        give_to_user(to, name, request);
    }
    give_to_user(to, ".", request);
    closedir(entries);
    close(to);
}

static void make_writable(const struct request *request, const char *scratch, const char *memory_options)
{
    for (const struct writable *each = request->writable; each->path; each++) {
        const char *path = each->path + 1;
        int original = open_folder(AT_FDCWD, path);
        if (each->on_disk) {
            char folder[PATH_MAX + 32];
            snprintf(folder, sizeof folder, "%s/.writable-%d", scratch, (int)(each - request->writable));
            must(mkdir(folder, 0755), folder);
            must(mount(folder, path, NULL, MS_BIND, NULL), each->path);
        } else {
            must(mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, memory_options), each->path);
            must(chmod(path, 0755), each->path);
        }
        copy_tree(original, open_folder(AT_FDCWD, path), request);
    }
}

/* Many images log to /dev/stdout, which opens the pipe or the guest's console anew. */
static void let_anyone_open_output(void)
{
    struct stat status;
    for (int output = 1; output <= 2; output++)
        if (!fstat(output, &status) && (S_ISFIFO(status.st_mode) || status.st_rdev == makedev(5, 1)))
            fchmod(output, 0622);
}

static void become_user_in_current_folder(const struct request *request)
{
    int is_mapped = setgroups(0, NULL) == 0 && setgid(request->group) == 0;
    if (!is_mapped) {
        /* An ordinary user's namespace has one id. Nest another, in which that id is the program's. */
        char map[32];
        must(unshare(CLONE_NEWUSER), "cannot make a user namespace");
        snprintf(map, sizeof map, "%u 0 1", request->user);
        write_file("proc/self/uid_map", map);
        snprintf(map, sizeof map, "%u 0 1", request->group);
        write_file("proc/self/gid_map", map);
    }
    must(chroot("."), "chroot");
    must(chdir(request->workdir), request->workdir);
    must(setuid(request->user), "setuid");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
}

static void enter_root(const struct request *request)
{
    char root[PATH_MAX], overlay[PATH_MAX], scratch[PATH_MAX], tmp_options[64] = "mode=1777";
    must(realpath(request->root, root) ? 0 : -1, request->root);
    if (request->overlay)
        must(realpath(request->overlay, overlay) ? 0 : -1, request->overlay);
    if (request->scratch)
        must(realpath(request->scratch, scratch) ? 0 : -1, request->scratch);
    if (request->memory)
        snprintf(tmp_options, sizeof tmp_options, "mode=1777,size=%llu", request->memory / 2);

    must(unshare(CLONE_NEWNS), "cannot make a mount namespace");
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "cannot make mounts private");
    bind_read_only(root, root);
    must(chdir(root), root);
    must(mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL), "/proc");
    must(mount("tmpfs", "tmp", "tmpfs", MS_NOSUID | MS_NODEV, tmp_options), "/tmp");
    make_devices();
    make_writable(request, scratch, tmp_options);
    if (request->overlay)
        bind_read_only(overlay, "run/sealbench");
    if (request->scratch) {
        must(mount(scratch, "scratch", NULL, MS_BIND, NULL), "/scratch");
        give_to_user(AT_FDCWD, "scratch", request);
    }
    let_anyone_open_output();
    become_user_in_current_folder(request);
}

static void set_limits(unsigned long long memory)
{
    struct rlimit files = {OPEN_FILES, OPEN_FILES};
    if (setrlimit(RLIMIT_NOFILE, &files) < 0) {
        must(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
        files.rlim_cur = files.rlim_max;
        must(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
    }
    must(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), "setrlimit");
    if (memory)
        must(setrlimit(RLIMIT_DATA, &(struct rlimit){memory, memory}), "setrlimit");
}

static int as_a_shell_would(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Reap children until `child` ends, and give its status. */
static int wait_for(pid_t child)
{
    int status;
    pid_t ended;
    do
        must(ended = wait(&status), "wait");
    while (ended != child);
    return as_a_shell_would(status);
}

static void become(char **command, char **environment)
{
    execve(*command, command, environment);
    err(CANNOT_EXECUTE, "%s", *command);
}

static void run_setup(const struct request *request)
{
    for (char **command = request->setup; *command; command++) {
        pid_t child = fork();
        must(child, "fork");
        if (child == 0)
            become(command, request->environment);
        int status = wait_for(child);
        if (status)
            exit(status);
        while (*command)
            command++;
    }
}

static void execute(const struct request *request)
{
    int has_setup = *request->setup || request->writable->path;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    umask(022);
    set_limits(request->memory);
    if (has_setup)
        fputs("@sealbench setup begins\n", stderr);
    if (request->root)
        enter_root(request);
    run_setup(request);
    if (has_setup)
        fputs("\n@sealbench setup ends\n", stderr);
    become(request->command, request->environment);
}

/* A field of a process's file in /proc, in bytes. 0 once the process has gone. */
static long long kilobytes_in(const char *pid, const char *name, const char *field)
{
    char path[PATH_MAX], line[256];
    long long kilobytes = 0;
    snprintf(path, sizeof path, "/proc/%s/%s", pid, name);
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, field, &kilobytes) != 1)
        continue;
    if (file)
        fclose(file);
    return kilobytes * 1024;
}

/* The sum over the program's processes; 0 while there is only one, whose peak the kernel keeps. */
static long long sum_over_processes(const char *name, const char *field)
{
    DIR *processes = opendir("/proc");
    long long sum = 0;
    int count = 0;
    for (int summing = 0; processes && summing < 2 && (!summing || count > 1); summing++) {
        rewinddir(processes);
        for (struct dirent *entry; (entry = readdir(processes));)
            if (atoi(entry->d_name) > 1) {
                count++;
                sum += summing ? kilobytes_in(entry->d_name, name, field) : 0;
            }
    }
    if (processes)
        closedir(processes);
    return sum;
}

/* Like wait_for, where no cgroup adds up the processes' memory. Shared pages count once. */
static int wait_and_sample(pid_t child, long long *peak)
{
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)
        || mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
        err(CANNOT_START, "cannot watch the program's processes");
    /* So that the scheduler can wake this process away from the program's cores. */
    cpu_set_t cpus[8];
    memset(cpus, 0xff, sizeof cpus);
    sched_setaffinity(0, sizeof cpus, cpus);
    sigset_t ended;
    sigemptyset(&ended);
    sigaddset(&ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &ended, NULL);
    long long resident_before = 0;
    for (int status, since_exact = 0;; since_exact++) {
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            if (pid == child)
                return as_a_shell_would(status);
        if (sigtimedwait(&ended, NULL, &(struct timespec){0, SAMPLE_NANOSECONDS}) > 0)
            continue;
        /* The exact figure walks page tables, so it is read only when it may have risen, or seldom. */
        long long resident = sum_over_processes("status", "VmRSS: %lld");
        if (resident > *peak && (resident > resident_before * 1.03 || since_exact >= SAMPLES_BETWEEN_EXACT)) {
            long long exact = sum_over_processes("smaps_rollup", "Pss: %lld");
            *peak = exact > *peak ? exact : *peak;
            resident_before = resident;
            since_exact = 0;
        }
    }
}

/* Born in the cgroup, since moving a process there can take many times as long as starting it. */
static pid_t fork_into(const char *cgroup, unsigned long long memory)
{
    int folder = open(cgroup, O_DIRECTORY | O_CLOEXEC);
    must(folder, cgroup);
    if (memory) {
        char path[PATH_MAX], limit[32];
        snprintf(path, sizeof path, "%s/memory.max", cgroup);
        snprintf(limit, sizeof limit, "%llu", memory);
        write_file(path, limit);
    }
    cpu_set_t cpus[8];
    must(sched_getaffinity(0, sizeof cpus, cpus), "sched_getaffinity");
    struct clone_args how = {.flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = folder};
    pid_t child = syscall(SYS_clone3, &how, sizeof how);
    /* Entering a cpuset can undo the pinning. */
    if (child == 0)
        must(sched_setaffinity(0, sizeof cpus, cpus), "sched_setaffinity");
    return child;
}

/* The first process of the namespace: the kernel ends all the others with it. */
static int supervise(const struct request *request)
{
    must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    pid_t program = request->cgroup ? fork_into(request->cgroup, request->memory) : fork();
    must(program, "fork");
    if (program == 0)
        execute(request);
    long long peak = 0;
    int status = request->memory && !request->cgroup ? wait_and_sample(program, &peak) : wait_for(program);
    /* What the program left behind in the namespace counts only once it has been reaped. */
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;

    struct rusage used;
    must(getrusage(RUSAGE_CHILDREN, &used), "getrusage");
    double cpu = used.ru_utime.tv_sec + used.ru_stime.tv_sec;
    cpu += (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
    peak = used.ru_maxrss * 1024 > peak ? used.ru_maxrss * 1024 : peak;
    fprintf(stderr, "\n@sealbench exit %d %.6f %lld\n", status, cpu, peak);
    return status;
}

static struct request parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"root", 1, NULL, 'r'}, {"overlay", 1, NULL, 'o'}, {"scratch", 1, NULL, 's'},
        {"memory", 1, NULL, 'm'}, {"cgroup", 1, NULL, 'c'}, {"env", 1, NULL, 'e'},
        {"user", 1, NULL, 'u'}, {"workdir", 1, NULL, 'w'}, {"in-memory", 1, NULL, 'M'},
        {"on-disk", 1, NULL, 'D'}, {"setup", 1, NULL, 'S'}, {"end-of-setup", 0, NULL, 'E'}, {0},
    };
    struct request request = {
        .user = NOBODY, .group = NOBODY, .workdir = "/", .writable = calloc(argc, sizeof(struct writable)),
        .environment = calloc(argc, sizeof(char *)), .setup = calloc(argc, sizeof(char *)),
    };
    char **next_variable = request.environment, **next_setup = request.setup;
    struct writable *next_writable = request.writable;
    for (int option; (option = getopt_long(argc, argv, "+", options, NULL)) != -1;) {
        switch (option) {
        case 'r': request.root = optarg; break;
        case 'o': request.overlay = optarg; break;
        case 's': request.scratch = optarg; break;
        case 'm': request.memory = strtoull(optarg, NULL, 10); break;
        case 'c': request.cgroup = optarg; break;
        case 'e': *next_variable++ = optarg; break;
        case 'u': sscanf(optarg, "%u:%u", &request.user, &request.group); break;
        case 'w': request.workdir = optarg; break;
        case 'M': case 'D': *next_writable++ = (struct writable){optarg, option == 'D'}; break;
        case 'S': *next_setup++ = optarg; break;
        case 'E': next_setup++; break;
        default: exit(CANNOT_START);
        }
    }
    if (optind == argc)
        errx(CANNOT_START, "no program given");
    request.command = argv + optind;
    return request;
}

int main(int argc, char **argv)
{
    struct request request = parse(argc, argv);
    must(unshare(CLONE_NEWPID), "cannot make a process namespace");
    /* Shared memory and queues outlive their processes. A kernel that lacks them says EINVAL. */
    if (unshare(CLONE_NEWIPC) < 0 && errno != EINVAL)
        err(CANNOT_START, "cannot make an IPC namespace");
    pid_t supervisor = fork();
    must(supervisor, "fork");
    return supervisor == 0 ? supervise(&request) : wait_for(supervisor);
}
