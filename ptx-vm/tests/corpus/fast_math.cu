// nvcc: --use_fast_math -lineinfo
#include "corpus.cuh"

KERNEL(softmax) {
    SAMPLES(float, tame)
    float largest = a;
    for (int step = 16; step; step /= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
    float weight = expf(a - largest), sum = weight;
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    put(weight / sum, logf(sum), b / (1 + expf(-b)), c * rsqrtf(sum + 1e-5f));
}
