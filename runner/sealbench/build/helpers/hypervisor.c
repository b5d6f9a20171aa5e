/* Print the name that the hypervisor gives itself through CPUID, or nothing on bare metal. */
#include <cpuid.h>
#include <stdio.h>

enum { UNDER_HYPERVISOR = 1u << 31, HYPERVISOR_LEAF = 0x40000000 };

int main(void)
{
    unsigned eax, ebx, ecx, edx, name[3];
    __cpuid(1, eax, ebx, ecx, edx);
    if (ecx & UNDER_HYPERVISOR) {
        __cpuid(HYPERVISOR_LEAF, eax, name[0], name[1], name[2]);
        printf("%.12s\n", (const char *)name);
    }
    return 0;
}
