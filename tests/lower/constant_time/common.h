// Each case reads 64 secret bytes and a public number, and may write 256 bytes.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#ifndef MARK
#define MARK
#endif
#define CASE(name) MARK void name(u32 *out, const u32 *s, u32 public)

static inline u64 wide(const u32 *s) { return (u64)s[1] << 32 | s[0]; }
static inline void put(u32 *out, u64 x) { out[0] = x, out[1] = x >> 32; }
static inline u32 mask_if(u32 x) { return -(u32)(x != 0); }
static u32 choose(u32 mask, u32 x, u32 y) { return (x & mask) | (y & ~mask); }
