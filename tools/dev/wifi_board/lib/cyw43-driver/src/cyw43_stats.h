#define CYW43_STAT_INC(counter)
