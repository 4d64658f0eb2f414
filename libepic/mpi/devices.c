#include "devices.h"

#include <dlfcn.h>

enum { CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2, CU_MEMORYTYPE_HOST = 1 };

static int (*get_attribute)(void *value, int attribute, unsigned long long address);

bool devices_open(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    get_attribute = driver ? dlsym(driver, "cuPointerGetAttribute") : 0;
    return get_attribute;
}

/* The driver fails for memory that it does not know, and for any until the program has initialized it. */
bool devices_hold(uintptr_t address)
{
    unsigned type = 0;
    return get_attribute && !get_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) && type != CU_MEMORYTYPE_HOST;
}
