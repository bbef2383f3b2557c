#define CYW43_COUNTRY(first, second, revision) ((first) | (second) << 8)
