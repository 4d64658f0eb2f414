#include "offloads.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

/* An interface that does not answer is taken to have no offloads, which costs only speed. */
static bool ask(int socket, const char *interface, void *question)
{
    struct ifreq request = {.ifr_data = question};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);
    return !ioctl(socket, SIOCETHTOOL, &request);
}

/* Features are numbered differently by each kernel, and known only by name. */
static bool has_feature(int socket, const char *interface, const char *name)
{
    struct ethtool_gfeatures probe = {.cmd = ETHTOOL_GFEATURES};
    if (!ask(socket, interface, &probe))
        return false;
    struct ethtool_gfeatures *features = calloc(1, sizeof *features + probe.size * sizeof *features->features);
    struct ethtool_gstrings *names = calloc(1, sizeof *names + (size_t)probe.size * 32 * ETH_GSTRING_LEN);
    bool is_on = false;
    if (features && names) {
        *features = probe;
        *names = (struct ethtool_gstrings){.cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_FEATURES};
        uint32_t count = ask(socket, interface, features) && ask(socket, interface, names) ? names->len : 0;
        for (uint32_t i = 0; i < count; i++)
            if (!strncmp((const char *)names->data + i * ETH_GSTRING_LEN, name, ETH_GSTRING_LEN))
                is_on = features->features[i / 32].active >> i % 32 & 1;
    }
    free(features);
    free(names);
    return is_on;
}

bool kernel_has_gso_batches(void)
{
    struct utsname system;
    unsigned major, minor;
    return !uname(&system) && sscanf(system.release, "%u.%u", &major, &minor) == 2 && (major > 6 || (major == 6 && minor >= 2));
}

bool interface_takes_gso_batches(int socket, const char *interface)
{
    struct ethtool_value checksums = {.cmd = ETHTOOL_GTXCSUM};
    return ask(socket, interface, &checksums) && checksums.data && has_feature(socket, interface, "tx-udp-segmentation");
}
