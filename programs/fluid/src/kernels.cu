// Chorin's projection on a staggered grid of n by n cells, with the lid at the top.
//
// A velocity buffer holds u, then v, each n by n and row by row from the bottom. A cell owns the
// faces to its left and below it, so the faces of the right wall and the lid, which are 0, are not
// stored. Pressure is scaled by time step over cell size, which takes both out of the projection.
// No result depends on the order of threads.

struct Status {
    unsigned unconverged;
    unsigned step_passes;
    unsigned steps;
    unsigned passes;
    unsigned capped_steps;
};

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// One component's rate of change at an inner face, times the time step. `along` runs in that
// component's direction, and `across` in the other's. `far_wall` is the speed of the wall that
// `across` ends at.
__device__ __forceinline__ float change(const float* own, const float* other, int n, int along,
                                        int across, int along_stride, int across_stride,
                                        float far_wall, float advection, float diffusion) {
    bool at_far_wall = across == n - 1;
    float here = *own;
    float behind = own[-along_stride];
    float ahead = along < n - 1 ? own[along_stride] : 0.0f;
    // Mirrored values make the fluid stick to the walls.
    float near = across > 0 ? own[-across_stride] : -here;
    float far = at_far_wall ? 2.0f * far_wall - here : own[across_stride];
    float near_flow = other[0] + other[-along_stride];
    float far_flow = at_far_wall ? 0.0f : other[across_stride] + other[across_stride - along_stride];

    float outflow = (here + ahead) * (here + ahead) - (here + behind) * (here + behind) +
                    (here + far) * far_flow - (here + near) * near_flow;
    return diffusion * (ahead + behind + far + near - 4.0f * here) - 0.25f * advection * outflow;
}

// Advects and diffuses.
extern "C" __global__ void predict(float* predicted, const float* velocity, int n, float advection,
                                   float diffusion) {
    int cell = thread_index(), x = cell % n, y = cell / n;
    if (y >= n) return;
    const float *u = velocity + cell, *v = u + n * n;
    if (x > 0) predicted[cell] = *u + change(u, v, n, x, y, 1, n, 1.0f, advection, diffusion);
    if (y > 0) predicted[n * n + cell] = *v + change(v, u, n, y, x, n, 1, 0.0f, advection, diffusion);
}

// Finds what leaves each cell, which the pressure must cancel.
extern "C" __global__ void diverge(float* outflow, Status* status, const float* predicted, int n) {
    int cell = thread_index(), x = cell % n, y = cell / n;
    if (y >= n) return;
    const float *u = predicted + cell, *v = u + n * n;
    outflow[cell] = (x < n - 1 ? u[1] : 0.0f) - *u + (y < n - 1 ? v[n] : 0.0f) - *v;
    if (cell == 0) status->unconverged = 1, status->step_passes = 0;
}

// What would still leave a cell after the correction. Also counts the cell's neighbours.
__device__ __forceinline__ float leak(const float* pressure, const float* outflow, int n, int x,
                                      int y, float* neighbours) {
    const float* p = pressure + y * n + x;
    float here = *p, push = 0.0f, count = 0.0f;
    if (x > 0) push += p[-1] - here, count++;
    if (x < n - 1) push += p[1] - here, count++;
    if (y > 0) push += p[-n] - here, count++;
    if (y < n - 1) push += p[n] - here, count++;
    *neighbours = count;
    return outflow[y * n + x] - push;
}

// Over-relaxes the cells of one colour of a chessboard.
extern "C" __global__ void relax(float* pressure, Status* status, const float* outflow, int n,
                                 int colour, float factor) {
    int index = thread_index(), row = (n + 1) / 2, y = index / row;
    int x = 2 * (index % row) + ((y + colour) & 1);
    if (index == 0) status->unconverged = 0;
    if (x >= n || y >= n) return;
    float neighbours, left = leak(pressure, outflow, n, x, y, &neighbours);
    pressure[y * n + x] -= factor * left / neighbours;
}

// Asks for another pass if any cell leaks too much.
extern "C" __global__ void assess(Status* status, const float* pressure, const float* outflow,
                                  int n, float tolerance) {
    int cell = thread_index(), x = cell % n, y = cell / n;
    if (y >= n) return;
    float neighbours;
    if (!(fabsf(leak(pressure, outflow, n, x, y, &neighbours)) <= tolerance)) status->unconverged = 1;
    if (cell == 0) status->step_passes++;
}

extern "C" __global__ void correct(float* velocity, Status* status, const float* predicted,
                                   const float* pressure, int n) {
    int cell = thread_index(), x = cell % n, y = cell / n;
    if (y >= n) return;
    const float* p = pressure + cell;
    if (x > 0) velocity[cell] = predicted[cell] - (*p - p[-1]);
    if (y > 0) velocity[n * n + cell] = predicted[n * n + cell] - (*p - p[-n]);
    if (cell == 0) {
        status->steps++;
        status->passes += status->step_passes;
        status->capped_steps += status->unconverged;
    }
}
