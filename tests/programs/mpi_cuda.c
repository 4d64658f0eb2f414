/* A stand-in for libcuda.so.1. The device's memory is one page, where mpi_corners.c maps it. */
int cuPointerGetAttribute(void *value, int attribute, unsigned long long address)
{
    enum { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2, CU_MEMORYTYPE_DEVICE = 2 };
    if (attribute != CU_POINTER_ATTRIBUTE_MEMORY_TYPE || address - 0x200000000000 >= 4096)
        return CUDA_ERROR_INVALID_VALUE;
    *(unsigned *)value = CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
}
