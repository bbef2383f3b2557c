#include "boards/RPI_PICO_W/mpconfigboard.h"

void board_limit_heap(void);
#define MICROPY_BOARD_EARLY_INIT() board_limit_heap()
