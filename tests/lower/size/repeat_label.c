/* Each address is made once, however many there are. */
void show(const char*,int);
#define ROW(s) show(s,1);show(s,2);show(s,3);show(s,4);show(s,5);show(s,6);
#define FOUR(p) ROW(p"n") ROW(p"e") ROW(p"s") ROW(p"w")
void table(void){ FOUR("a") FOUR("b") FOUR("c") FOUR("d") FOUR("e") FOUR("f") }
