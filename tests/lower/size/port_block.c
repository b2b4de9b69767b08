/* The base moves so that compressed accesses reach. */
#define R(o) (*(volatile unsigned*)(0x40012c00u+(o)))
void timer_setup(unsigned period){ R(0x28)=47; R(0x2c)=period; R(0x18)|=0x68; R(0x20)|=1; R(0x34)=period/2; R(0x44)|=0x8000; R(0x14)=1; R(0)|=0x81; }
