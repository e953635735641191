// Decides whether a graph's loop makes another pass. It runs before the loop and after each pass.
extern "C" __global__ void loop_step(cudaGraphConditionalHandle condition, unsigned* counter,
                                     const unsigned* flag, unsigned* passes, unsigned max_passes,
                                     unsigned first) {
    unsigned made = first ? 0 : *counter + 1;
    *counter = made;
    bool again = made < max_passes && (flag == nullptr || *flag != 0);
    if (!again && passes != nullptr) *passes = made;
    cudaGraphSetConditional(condition, again);
}
