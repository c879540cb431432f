// Each model names its properties in an mtype. -DONLY=NAME turns off the checks of all others.
#ifdef ONLY
#define check(name, holds) assert(name != ONLY || (holds))
#else
#define check(name, holds) assert(holds)
#endif
