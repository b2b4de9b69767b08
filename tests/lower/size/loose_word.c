/* Misaligned words, where the target allows them. */
struct __attribute__((packed)) hdr{ char kind; unsigned len; };
unsigned length(const struct hdr*h){ return h->len; }
void set_length(struct hdr*h,unsigned v){ h->len=v; }
