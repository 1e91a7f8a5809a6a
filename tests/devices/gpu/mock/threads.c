/* Runs one translated kernel. Each thread of a CTA goes up to its next barrier in turn, which is the
 * worst order for a missing barrier. The translation defines SHARED_BYTES, LOCAL_BYTES and KEPT
 * before this text, and `kernel` after it. */

#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8, b8, pred;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;

/* Each instruction names the type as which it reads a register. */
typedef union {
    u64 u64, b64; u32 u32, b32; u16 u16, b16; u8 u8, b8, pred;
    s64 s64; s32 s32; s16 s16; s8 s8;
    f64 f64; f32 f32;
} Register;

typedef struct {
    _Alignas(16) u8 local[LOCAL_BYTES + 16];
    Register kept[KEPT + 1]; /* the registers that may outlive a barrier */
    int barrier;             /* the one that it waits at; 0 before it starts */
} Thread;

/* An array that the kernel was given, and what it did to it. */
typedef struct { u64 start, end, access; } Extent;

enum { READ = 1, WRITE = 2 };
enum { FINISHED = -1 };
enum { OUTSIDE_ARRAYS = 1, OUTSIDE_SHARED, OUTSIDE_LOCAL, MISALIGNED, UNEVEN_BARRIER, ZERO_DIVISOR };

static _Alignas(16) u8 shared[48 << 10];
static Thread threads[1024], *self;
static Register *parameters;
static Extent *extents;
static jmp_buf on_fault;
Register tid, ctaid, dynamic_bytes;
#define shared_bytes (SHARED_BYTES + dynamic_bytes.u64)

static int kernel(void);

static void *in_global(u64 address, u64 size, int access) {
    if (address % size) longjmp(on_fault, MISALIGNED);
    for (Extent *extent = extents; extent->end; extent++)
        if (extent->start <= address && address < extent->end && size <= extent->end - address) {
            extent->access |= access;
            return (void *)address;
        }
    longjmp(on_fault, OUTSIDE_ARRAYS);
}

static void *in_window(u8 *window, u64 length, u64 offset, u64 size, int fault) {
    if (offset % size) longjmp(on_fault, MISALIGNED);
    if (offset >= length || offset + size > length) longjmp(on_fault, fault);
    return window + offset;
}

#define in_shared(at, size, _) in_window(shared, shared_bytes, (u32)(at), size, OUTSIDE_SHARED)
#define in_local(at, size, _) in_window(self->local, LOCAL_BYTES, at, size, OUTSIDE_LOCAL)
#define divisor(value) ((value) ? (value) : (longjmp(on_fault, ZERO_DIVISOR), (value)))

static f32 flushed(f32 value) { return fabsf(value) < 0x1p-126f ? copysignf(0, value) : value; }

static f32 fma_rounded(f32 a, f32 b, f32 c, int mode) {
    fesetround(mode);
    volatile f32 first = a, result = fmaf(first, b, c);
    fesetround(FE_TONEAREST);
    return result;
}

static u32 permuted(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int place = 0; place < 4; place++, selectors >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}

static void run_cta(u32 size, int backwards) {
    memset(shared, 0xFF, shared_bytes); /* NaN, so that a value that nothing wrote is seen */
    for (u32 index = 0; index < size; index++) threads[index].barrier = 0;
    do {
        for (u32 turn = 0; turn < size; turn++) {
            tid.u64 = backwards ? size - 1 - turn : turn;
            self = &threads[tid.u64];
            self->barrier = kernel();
        }
        for (u32 index = 1; index < size; index++)
            if (threads[index].barrier != threads[0].barrier) longjmp(on_fault, UNEVEN_BARRIER);
    } while (threads[0].barrier != FINISHED);
}

/* Returns 0, or the fault at which `ctaid` and `tid` stopped. An Extent of zeros ends `arrays`. */
int run(u32 first_cta, u32 ctas, u32 size, u32 dynamic, int backwards, Register *values,
        Extent *arrays) {
    parameters = values, extents = arrays, dynamic_bytes.u64 = dynamic;
    if (shared_bytes > sizeof shared) return OUTSIDE_SHARED;
    int fault = setjmp(on_fault);
    for (u32 turn = first_cta; !fault && turn < ctas; turn++) {
        ctaid.u64 = backwards ? ctas - 1 - (turn - first_cta) : turn;
        run_cta(size, backwards);
    }
    return fault;
}
