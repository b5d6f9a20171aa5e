/* The hardware's report over the host's nonce, with all that verifying it needs.
 *
 * What is missing is left out: the host decides what that means.
 */
#include <linux/errno.h>
#include <linux/ioctl.h>
#include <linux/time.h>

#include "init.h"

#define ENTRY "/config/tsm/report/sealbench"

enum { NONCE_BYTES = 64, READ_KERNEL_LOG = 3 };

/* As in <linux/tdx-guest.h>, which the headers before Linux 6.2 lack. */
static struct {
    unsigned char nonce[NONCE_BYTES], report[1024];
} request;
#define GET_TD_REPORT _IOWR('T', 1, request)

static char data[1 << 18];

static size_t read_file(const char *path)
{
    size_t size = 0;
    long file = sys(open, path, O_RDONLY);
    for (long count; (count = sys(read, file, data + size, sizeof data - size)) > 0;)
        size += count;
    sys(close, file);
    return size;
}

static long nanoseconds(void)
{
    struct timespec now = {0};
    sys(clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void send_kernel_features(void)
{
    long size = sys(syslog, READ_KERNEL_LOG, data, sizeof data - 1);
    for (long begin = 0, end; begin < size; begin++)
        if (after(data + begin, "Memory Encryption")) {
            for (end = begin; end < size && data[end++] != '\n';)
                continue;
            tell_host("kernel-log", data + begin, end - begin);
        }
}

static void send_event_log(void)
{
    size_t size = read_file("/sys/firmware/acpi/tables/data/CCEL");
    /* Most of it is filler, and each byte on a serial port is a VM exit. */
    while (size > 1 && data[size - 1] == (char)0xff)
        size--;
    tell_host("event-log", data, size);
}

void report(void)
{
    must(receive(request.nonce, NONCE_BYTES) == NONCE_BYTES ? 0 : -EINVAL, "the nonce");
    sys(mount, "sysfs", "/sys", "sysfs");
    sys(mount, "configfs", "/config", "configfs");
    sys(mkdir, ENTRY, 0700);
    write_file(ENTRY "/inblob", request.nonce, NONCE_BYTES);

    long began = nanoseconds();
    size_t size = read_file(ENTRY "/outblob");
    long taken = nanoseconds() - began;
    tell_host("outblob", data, size);
    tell_host("nanoseconds", &taken, sizeof taken);
    tell_host("auxblob", data, read_file(ENTRY "/auxblob"));
    /* A TD gets its quote from a daemon on the host. Without that, it still has a report. */
    if (!size && sys(ioctl, sys(open, "/dev/tdx_guest", O_RDWR), GET_TD_REPORT, &request) == 0)
        tell_host("td-report", request.report, sizeof request.report);
    send_event_log();
    send_kernel_features();
    tell_host("end", "", 0);
}
