/* One instruction or call saves the registers. */
int get(int); 
int two(int a,int b){ return get(a)+get(b)+a; }
int three(int a,int b,int c){ int x=get(a),y=get(b); return get(c)+x*y+b; }
int four(int a){ int s=0; for(int i=0;i<a;i++) s+=get(i); return s; }
