// Stands in for the CYW43's driver, over a peripheral that only the emulator has.
// As with the real one, frames enter lwIP at PendSV level, in buffers from its pool.

#include <string.h>

#include "lib/cyw43-driver/src/cyw43.h"
#include "hardware/irq.h"
#include "lwip/dns.h"
#include "lwip/etharp.h"
#include "lwip/ethip6.h"
#include "netif/ethernet.h"
#include "pico/unique_id.h"
#include "py/gc.h"

typedef struct {
    void *buffer; // Where the next send, receive, join or scan finds its bytes.
    uint32_t send; // Write a frame's length to send it.
    uint32_t receive; // Reading fetches a frame and gives its length, or 0.
    int32_t link; // A CYW43_LINK_ value; UP means associated.
    uint32_t power;
    uint32_t join; // Write the length of: the SSID's length, the SSID, the password.
    uint32_t leave;
    int32_t rssi;
    uint32_t id[2];
    uint32_t heap_bytes; // The RAM that the heap may have, or 0 for all of it.
    uint32_t led;
    uint32_t scan; // Reading fetches the SSID in range and gives its length, or 0.
} registers_t;

#define RADIO ((volatile registers_t *)0x40070000)
// High while a frame waits, or the link has changed since it was last read.
#define RADIO_IRQ 26

#define CHANNEL 6
#define LONGEST_KEY 64
#define STATION (&cyw43_state.netif[CYW43_ITF_STA])

cyw43_t cyw43_state;
static uint8_t buffer[1536];
static int link;

// Passes `buffer` through a register, between barriers that the compiler needs.
static uint32_t fetch(volatile uint32_t *source) {
    RADIO->buffer = buffer;
    uint32_t len = *source;
    __compiler_memory_barrier();
    return len;
}

static void submit(volatile uint32_t *target, uint32_t len) {
    __compiler_memory_barrier();
    RADIO->buffer = buffer;
    *target = len;
}

// The chip

void __wrap_flash_get_unique_id(uint8_t *id) {
    uint32_t words[] = { RADIO->id[0], RADIO->id[1] };
    memcpy(id, words, sizeof(words));
}

void board_limit_heap(void) {
    extern uint8_t __GcHeapStart, __GcHeapEnd;
    uint32_t limit = RADIO->heap_bytes;
    if (limit && limit < (uint32_t)(&__GcHeapEnd - &__GcHeapStart)) {
        gc_init(&__GcHeapStart, &__GcHeapStart + limit);
    }
}

static void on_interrupt(void) {
    irq_set_enabled(RADIO_IRQ, false); // Until cyw43_poll has removed the cause.
    pendsv_schedule_dispatch(PENDSV_DISPATCH_CYW43, cyw43_poll);
    __sev();
}

void cyw43_init(cyw43_t *self) {
    RADIO->power = 0;
    irq_set_exclusive_handler(RADIO_IRQ, on_interrupt);
}

static void power_up(cyw43_t *self) {
    if (!self->powered) {
        // The real address is in the radio's memory, and is zeros until it has power.
        pico_unique_board_id_t chip;
        pico_get_unique_board_id(&chip);
        self->mac[0] = 2;
        memcpy(self->mac + 1, chip.id + 3, 5);
        self->power_saving = 0xa11142; // network.WLAN.PM_PERFORMANCE
        self->powered = true;
        RADIO->power = 1;
        irq_set_enabled(RADIO_IRQ, true);
    }
}

int cyw43_gpio_set(cyw43_t *self, int pin, bool level) {
    power_up(self);
    if (pin == CYW43_WL_GPIO_LED_PIN) {
        RADIO->led = self->led = level;
    }
    return 0;
}

int cyw43_gpio_get(cyw43_t *self, int pin, bool *level) {
    power_up(self);
    *level = pin == CYW43_WL_GPIO_LED_PIN ? self->led : pin == CYW43_WL_GPIO_VBUS_PIN;
    return 0;
}

int cyw43_ioctl(cyw43_t *self, uint32_t command, size_t len, uint8_t *data, uint32_t itf) {
    power_up(self);
    memset(data, 0, len);
    if (command == CYW43_IOCTL_GET_SSID && len >= 4 + sizeof(self->ssid)) {
        data[0] = self->ssid_len;
        memcpy(data + 4, self->ssid, self->ssid_len);
    } else if (command == CYW43_IOCTL_GET_CHANNEL && len) {
        data[0] = CHANNEL;
    }
    return 0;
}

// Frames

int cyw43_send_ethernet(cyw43_t *self, int itf, size_t len, const void *data, bool is_pbuf) {
    if (len > sizeof(buffer)) {
        return -MP_EINVAL;
    }
    lwip_lock_acquire();
    if (is_pbuf) {
        pbuf_copy_partial(data, buffer, len, 0);
    } else {
        memcpy(buffer, data, len);
    }
    submit(&RADIO->send, len);
    lwip_lock_release();
    return 0;
}

static err_t send_frame(struct netif *netif, struct pbuf *frame) {
    int failed = cyw43_send_ethernet(&cyw43_state, CYW43_ITF_STA, frame->tot_len, frame, true);
    return failed ? ERR_IF : ERR_OK;
}

static void follow_link(void) {
    link = RADIO->link;
    if (!cyw43_state.station_up) {
        return;
    }
    if (link == CYW43_LINK_UP) {
        netif_set_link_up(STATION);
    } else {
        netif_set_link_down(STATION);
    }
}

void cyw43_poll(void) {
    follow_link();
    uint32_t len;
    while ((len = fetch(&RADIO->receive))) {
        struct pbuf *frame = netif_is_link_up(STATION) ? pbuf_alloc(PBUF_RAW, len, PBUF_POOL) : NULL;
        if (frame) {
            pbuf_take(frame, buffer, len);
            if (ethernet_input(frame, STATION) != ERR_OK) {
                pbuf_free(frame);
            }
        }
    }
    irq_set_enabled(RADIO_IRQ, cyw43_state.powered);
}

// The interface

static err_t describe_station(struct netif *netif) {
    memcpy(netif->name, "w0", 2);
    memcpy(netif->hwaddr, cyw43_state.mac, netif->hwaddr_len = ETH_HWADDR_LEN);
    netif->mtu = 1500;
    netif->flags = NETIF_FLAG_ETHERNET | NETIF_FLAG_ETHARP | NETIF_FLAG_BROADCAST
        | NETIF_FLAG_IGMP | NETIF_FLAG_MLD6;
    netif->linkoutput = send_frame;
    netif->output = etharp_output;
    netif->output_ip6 = ethip6_output;
    return ERR_OK;
}

static void add_station(cyw43_t *self) {
    // Until DHCP answers, the real driver also names a gateway, and a public DNS server.
    ip4_addr_t mask, gateway;
    IP4_ADDR(&mask, 255, 255, 255, 0);
    IP4_ADDR(&gateway, 192, 168, 0, 1);
    const ip_addr_t for_documentation = IPADDR4_INIT_BYTES(198, 51, 100, 53);

    netif_add(STATION, IP4_ADDR_ANY4, &mask, &gateway, NULL, describe_station, ethernet_input);
    netif_set_hostname(STATION, CYW43_HOST_NAME);
    netif_set_default(STATION);
    netif_set_up(STATION);
    dns_setserver(0, &for_documentation);
    dhcp_set_struct(STATION, &self->dhcp);
    dhcp_start(STATION);
    netif_create_ip6_linklocal_address(STATION, true);
    netif_set_ip6_autoconfig_enabled(STATION, true);
    CYW43_CB_TCPIP_INIT_EXTRA(self, CYW43_ITF_STA);
}

static void remove_station(cyw43_t *self) {
    dhcp_stop(STATION);
    CYW43_CB_TCPIP_DEINIT_EXTRA(self, CYW43_ITF_STA);
    netif_remove(STATION);
    memset(STATION, 0, sizeof(*STATION));
}

void cyw43_wifi_set_up(cyw43_t *self, int itf, bool up, uint32_t country) {
    if (itf == CYW43_ITF_AP) {
        if (up) {
            mp_raise_OSError(MP_EOPNOTSUPP);
        }
        return;
    }
    lwip_lock_acquire();
    if (up && !self->station_up) {
        power_up(self);
        add_station(self);
    } else if (!up && self->station_up) {
        remove_station(self);
    }
    self->station_up = up;
    lwip_lock_release();
}

void cyw43_deinit(cyw43_t *self) {
    cyw43_wifi_set_up(self, CYW43_ITF_STA, false, 0);
    irq_set_enabled(RADIO_IRQ, false);
    RADIO->power = self->powered = self->led = false;
    link = CYW43_LINK_DOWN;
}

int cyw43_tcpip_link_status(cyw43_t *self, int itf) {
    if (itf == CYW43_ITF_AP) {
        return CYW43_LINK_DOWN;
    }
    if (netif_is_link_up(STATION)) {
        return ip4_addr_isany_val(*netif_ip4_addr(STATION)) ? CYW43_LINK_NOIP : CYW43_LINK_UP;
    }
    return link == CYW43_LINK_UP ? CYW43_LINK_JOIN : link;
}

// Access points

int cyw43_wifi_join(cyw43_t *self, size_t ssid_len, const uint8_t *ssid, size_t key_len,
    const uint8_t *key, uint32_t security, const uint8_t *bssid, uint32_t channel) {
    if (!self->station_up) {
        return -MP_EPERM;
    }
    key_len = key ? key_len : 0; // MicroPython leaves it unset without a password.
    if (ssid_len > sizeof(self->ssid) || key_len > LONGEST_KEY) {
        return -MP_EINVAL;
    }
    lwip_lock_acquire();
    memcpy(self->ssid, ssid, self->ssid_len = ssid_len);
    buffer[0] = ssid_len;
    memcpy(buffer + 1, ssid, ssid_len);
    memcpy(buffer + 1 + ssid_len, key, key_len);
    submit(&RADIO->join, 1 + ssid_len + key_len);
    follow_link();
    lwip_lock_release();
    return 0;
}

int cyw43_wifi_leave(cyw43_t *self, int itf) {
    lwip_lock_acquire();
    power_up(self);
    if (itf == CYW43_ITF_STA) {
        RADIO->leave = 1;
        follow_link();
    }
    lwip_lock_release();
    return 0;
}

int cyw43_wifi_scan(cyw43_t *self, cyw43_wifi_scan_options_t *options, void *context,
    cyw43_scan_callback_t found) {
    if (!self->station_up) {
        return -MP_EPERM;
    }
    cyw43_ev_scan_result_t result = { .bssid = { 2 }, .channel = CHANNEL, .auth_mode = 5 };
    lwip_lock_acquire();
    uint32_t len = fetch(&RADIO->scan);
    memcpy(result.ssid, buffer, result.ssid_len = MIN(len, sizeof(result.ssid)));
    result.rssi = RADIO->rssi;
    lwip_lock_release();
    if (len) {
        found(context, &result);
    }
    return 0;
}

int cyw43_wifi_get_rssi(cyw43_t *self, int32_t *rssi) {
    *rssi = self->station_up ? RADIO->rssi : 0;
    return 0;
}
