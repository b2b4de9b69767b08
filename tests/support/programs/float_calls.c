/* Built twice, with and without CALLEE, so that each side can come from another compiler. */
#include <stdarg.h>

#include "common.h"

typedef struct { float x, y; } Floats;
typedef struct { double x, y; } Doubles;
typedef struct { float x; int n; } FloatInt;
typedef struct { u8 n; double x; } ByteDouble;
typedef struct { float x, y, z; } Three;

double many(double, float, double, float, double, float, double, float, double, float, int, double, double, double,
            float, double, double, double, double);
Floats floats(Floats, float);
Doubles doubles(Doubles, Doubles, Doubles, double, Doubles);
FloatInt float_int(int, FloatInt);
ByteDouble byte_double(ByteDouble, long double);
Three three(Three);
_Complex double rotated(_Complex float, _Complex double);
_Float16 negated(int, _Float16);
double unnamed(float, int, ...);
double calls_back(double (*)(double), double);

#ifdef CALLEE
double many(double a, float b, double c, float d, double e, float f, double g, float h, double i, float j, int k,
            double l, double m, double n, float o, double p, double q, double r, double s) {
  double all[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s}, sum = 0;
  for (int at = 0; at < 19; at++) sum = sum / 2 - all[at];
  return sum;
}
Floats floats(Floats p, float k) { return (Floats){p.y / k, p.x - k}; }
Doubles doubles(Doubles a, Doubles b, Doubles c, double d, Doubles e) {
  return (Doubles){a.x - b.y - c.x - e.y, a.y / d - b.x - c.y - e.x};
}
FloatInt float_int(int k, FloatInt p) { return (FloatInt){p.n - p.x, k + p.n}; }
ByteDouble byte_double(ByteDouble p, long double k) { return (ByteDouble){p.n + 1, p.x - k}; }
Three three(Three p) { return (Three){p.z, p.x, -p.y}; }
_Complex double rotated(_Complex float a, _Complex double b) { return ~a - b; }
_Float16 negated(int k, _Float16 x) { return __builtin_bit_cast(_Float16, (u16)(__builtin_bit_cast(u16, x) ^ k)); }
double unnamed(float first, int count, ...) {
  va_list list;
  va_start(list, count);
  double sum = first;
  while (count--) sum = sum / 2 - va_arg(list, double), sum += va_arg(list, int);
  return sum - va_arg(list, long double);
}
double calls_back(double (*f)(double), double x) {
  double a = f(x), b = f(a), c = f(b);
  float d = f(c);
  return f(a - b - c - d - x);
}
#else
#define SHOW(value) ({ __auto_type v = (value); show(#value, digest(&v, sizeof v)); })
#define show(label, value) show(sizeof label < 40 ? label : "long", value)
static double halved(double x) { return x / 2 + 1; }

void run(void) {
  double x = OPAQUE(1.1), y = OPAQUE(-7.25);
  float z = OPAQUE(0.3f);
  SHOW(many(x, 2, 3, z, 5, 6, y, 8, 9, 10.5, 11, 12.1, x, 14.1, z, 16.1, 17.1, y, 19.1));
  SHOW(floats((Floats){z, 2}, 3));
  SHOW(doubles((Doubles){x, 2}, (Doubles){3, y}, (Doubles){5, 6}, 7, (Doubles){8.1, x}));
  SHOW(float_int(-3, (FloatInt){z, -9}));
  ByteDouble p = byte_double((ByteDouble){200, y}, x);
  SHOW(p.n), SHOW(p.x);
  SHOW(three((Three){1, z, 3}));
  SHOW(rotated(z + 2.if, x - 4.i));
  SHOW(negated(0x8000, 1.5f16));
  SHOW(unnamed(z, 4, x, 1, y, 2, 3.0, 3, 4.1, 4, 5.1L));
  SHOW(calls_back(halved, y) + calls_back(halved, x) - x / y - z);
}
#endif
