// a = b + scale * c. Each thread moves one pack, since single values leave too few bytes in
// flight to fill a fast memory bus. The arrays must start on a multiple of PACK_BYTES.
// REAL and PACK_BYTES are defined by cuda.py.
constexpr int LANES = PACK_BYTES / sizeof(REAL);

struct alignas(PACK_BYTES) Pack {
    REAL lane[LANES];
};

extern "C" __global__ void triad(REAL* a, const REAL* b, const REAL* c, REAL scale, long long n) {
    const long long pack = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if ((pack + 1) * LANES <= n) {
        Pack x = reinterpret_cast<const Pack*>(b)[pack];
        const Pack y = reinterpret_cast<const Pack*>(c)[pack];
#pragma unroll
        for (int j = 0; j < LANES; j++) x.lane[j] += scale * y.lane[j];
        reinterpret_cast<Pack*>(a)[pack] = x;
    } else {
        for (long long i = pack * LANES; i < n; i++) a[i] = b[i] + scale * c[i];
    }
}
