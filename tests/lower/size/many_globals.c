/* One base serves neighbouring variables. */
int g0,g1,g2,g3,g4,g5,h0,h1,h2,h3,h4,h5;
void shift_all(void){ int a=g0+3,b=g1+3,c=g2+3,d=g3+3,e=g4+3,f=g5+3; h0=a;h1=b;h2=c;h3=d;h4=e;h5=f; }
static unsigned char head,tail,full; static unsigned short lost; static unsigned char ring[16];
void push(unsigned char c){ if(full){lost++;return;} ring[head]=c; head=(head+1)&15; full=head==tail; }
int pop(void){ if(!full&&head==tail) return -lost; int c=ring[tail]; tail=(tail+1)&15; full=0; return c; }
