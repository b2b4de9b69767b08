/* Bytes of an aligned word are loaded and stored together. */
unsigned word_from_bytes(const unsigned char*q){ const unsigned char*p=__builtin_assume_aligned(q,4); return p[0]|p[1]<<8|p[2]<<16|(unsigned)p[3]<<24; }
struct __attribute__((aligned(4))) rgba{unsigned char r,g,b,a;};
void paint(struct rgba*p){ p->r=1;p->g=2;p->b=3;p->a=4; }
void put_word(struct rgba*p,unsigned v){ p->r=v;p->g=v>>8;p->b=v>>16;p->a=v>>24; }
void copy_fields(struct rgba*restrict p,const struct rgba*restrict q){ p->r=q->r;p->g=q->g;p->b=q->b;p->a=q->a; }
struct __attribute__((aligned(4))) st{unsigned char a,b,c,d;short e,f;int g;};
void clear_some(struct st*p){ p->a=0;p->b=1;p->c=0;p->d=0;p->e=0;p->f=7; }
