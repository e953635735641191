// Stands in for libcuda. It starts only if it can read the file that NEEDED names, and then finds
// its one card full.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) { return fopen(getenv("NEEDED"), "r") ? 0 : 304; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int len, int device) { return strncpy(name, "mock", len), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 1, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 2; }
int cuGetErrorName(int status, const char **name) { return *name = "MOCK", 0; }
int cuGetErrorString(int status, const char **text) {
    return *text = status == 2 ? "out of memory" : "OS call failed", 0;
}
