# A Pico W for the emulator. MicroPython's own network.WLAN, lwIP and mbedTLS run on
# radio.c, which stands in for the CYW43's driver.

set(PICO_BOARD "pico_w")
set(MICROPY_PY_LWIP ON)

# A C macro only: CMake's variable of the same name would ask for the real driver.
set(MICROPY_DEF_BOARD MICROPY_PY_NETWORK_CYW43=1)
set(MICROPY_SOURCE_BOARD
    ${MICROPY_BOARD_DIR}/radio.c
    ${MICROPY_PORT_DIR}/machine_pin_cyw43.c
)

# The emulated flash chip has no id.
add_link_options(-Wl,--wrap=flash_get_unique_id)
