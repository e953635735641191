#include <cooperative_groups.h>

// Each block reads what the next one wrote.
extern "C" __global__ void pass_on(unsigned *written, unsigned *read) {
    if (threadIdx.x == 0) written[blockIdx.x] = 10 + blockIdx.x;
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) read[blockIdx.x] = written[(blockIdx.x + 1) % gridDim.x];
}
