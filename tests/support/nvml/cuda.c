/* A stand-in libcuda.so.1. At its first launch it runs `$CUDA_ANNOUNCE PID BYTES`, which puts the
 * process on the stand-in NVML's card. It fails with CUDA_FAILURE, if that is set.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_CONTEXT = 201, NOT_FOUND = 500 };
static char context, *image;
static void *current;
static size_t held;

int cuInit(unsigned flags) { return getenv("CUDA_FAILURE") ? atoi(getenv("CUDA_FAILURE")) : 0; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_STAND_IN"; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(void **made, int device) { *made = &context; return 0; }
int cuCtxSetCurrent(void *wanted) { current = wanted; return 0; }
int cuCtxSynchronize(void) { return usleep(2000); }
int cuModuleLoadData(void **module, const void *text) { *module = image = strdup(text); return 0; }

int cuMemAlloc_v2(unsigned long long *address, size_t bytes) {
    held += bytes;
    return current == &context ? 0 : INVALID_CONTEXT;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    *function = strstr(module, name);
    return *function ? 0 : NOT_FOUND;
}

int cuLaunchKernel(void *function) {
    static int launches;
    char command[64];
    if (launches++) return 0;
    snprintf(command, sizeof command, "\"$CUDA_ANNOUNCE\" %d %zu", getpid(), held);
    return system(command);
}
