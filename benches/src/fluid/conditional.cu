// Ends a pass of the native pressure loop. The status begins with its flag and its count of passes.
extern "C" __global__ void decide(cudaGraphConditionalHandle condition, const unsigned* status,
                                  unsigned max_passes) {
    cudaGraphSetConditional(condition, status[0] != 0 && status[1] < max_passes);
}
