/* td-report DEVICE NONCE: write a TD report over 64 bytes, given in hexadecimal, to standard output. */

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

/* As in <linux/tdx-guest.h>, which the headers before Linux 6.2 lack. */
struct request {
    unsigned char nonce[64];
    unsigned char report[1024];
};
#define GET_REPORT _IOWR('T', 1, struct request)

int main(int argc, char **argv)
{
    struct request request = {0};
    const size_t digits = 2 * sizeof request.nonce;

    if (argc != 3 || strlen(argv[2]) != digits || strspn(argv[2], "0123456789abcdef") != digits) {
        fputs("usage: td-report DEVICE NONCE\n", stderr);
        return 2;
    }
    for (size_t i = 0; i < sizeof request.nonce; i++)
        sscanf(argv[2] + 2 * i, "%2hhx", &request.nonce[i]);

    int device = open(argv[1], O_RDWR);
    if (device < 0 || ioctl(device, GET_REPORT, &request) < 0) {
        perror(argv[1]);
        return 1;
    }
    return fwrite(request.report, sizeof request.report, 1, stdout) != 1 || fflush(stdout) != 0;
}
