// The part of the CYW43 driver's interface that MicroPython calls, at the path where it
// looks for it. radio.c implements it.
#pragma once

#include "cyw43_configport.h"
#include "lwip/dhcp.h"
#include "lwip/netif.h"

enum { CYW43_ITF_STA, CYW43_ITF_AP };

enum {
    CYW43_LINK_BADAUTH = -3,
    CYW43_LINK_NONET,
    CYW43_LINK_FAIL,
    CYW43_LINK_DOWN,
    CYW43_LINK_JOIN,
    CYW43_LINK_NOIP,
    CYW43_LINK_UP,
};

enum {
    CYW43_AUTH_OPEN = 0,
    CYW43_AUTH_WPA2_AES_PSK = 0x00400004,
    CYW43_AUTH_WPA2_MIXED_PSK = 0x00400006,
    CYW43_AUTH_WPA3_SAE_AES_PSK = 0x01000004,
    CYW43_AUTH_WPA3_WPA2_AES_PSK = 0x01400004,
};

enum { CYW43_NO_POWERSAVE_MODE, CYW43_PM1_POWERSAVE_MODE, CYW43_PM2_POWERSAVE_MODE };

enum {
    CYW43_IOCTL_GET_SSID,
    CYW43_IOCTL_GET_CHANNEL,
    CYW43_IOCTL_GET_ANTDIV,
    CYW43_IOCTL_SET_ANTDIV,
    CYW43_IOCTL_SET_MONITOR,
    CYW43_IOCTL_GET_VAR,
    CYW43_IOCTL_SET_VAR,
};

#define CYW43_CHANNEL_NONE 0xffffffff
#define CYW43_TRACE_MAC 0x10

typedef struct {
    struct netif netif[2];
    struct dhcp dhcp;
    uint32_t trace_flags;
    uint32_t power_saving;
    uint8_t mac[6];
    uint8_t ssid[32];
    uint8_t ssid_len;
    bool powered;
    bool station_up;
    bool led;
} cyw43_t;

typedef struct {
    uint8_t ssid[32], ssid_len, bssid[6], scan_type;
} cyw43_wifi_scan_options_t;

typedef struct {
    uint8_t ssid[32], ssid_len, bssid[6], channel, auth_mode;
    int16_t rssi;
} cyw43_ev_scan_result_t;

typedef int (*cyw43_scan_callback_t)(void *, const cyw43_ev_scan_result_t *);

extern cyw43_t cyw43_state;

void cyw43_irq_init(void);
void cyw43_init(cyw43_t *self);
void cyw43_deinit(cyw43_t *self);
void cyw43_poll(void);
int cyw43_ioctl(cyw43_t *self, uint32_t command, size_t len, uint8_t *data, uint32_t itf);
int cyw43_gpio_get(cyw43_t *self, int pin, bool *level);
int cyw43_gpio_set(cyw43_t *self, int pin, bool level);
int cyw43_send_ethernet(cyw43_t *self, int itf, size_t len, const void *data, bool is_pbuf);
int cyw43_tcpip_link_status(cyw43_t *self, int itf);
void cyw43_wifi_set_up(cyw43_t *self, int itf, bool up, uint32_t country);
int cyw43_wifi_join(cyw43_t *self, size_t ssid_len, const uint8_t *ssid, size_t key_len,
    const uint8_t *key, uint32_t security, const uint8_t *bssid, uint32_t channel);
int cyw43_wifi_leave(cyw43_t *self, int itf);
int cyw43_wifi_scan(cyw43_t *self, cyw43_wifi_scan_options_t *options, void *context,
    cyw43_scan_callback_t found);
int cyw43_wifi_get_rssi(cyw43_t *self, int32_t *rssi);

#define cyw43_wifi_scan_active(self) false
#define cyw43_wifi_get_mac(self, itf, out) memcpy(out, (self)->mac, 6)
#define cyw43_wifi_get_pm(self, out) (*(out) = (self)->power_saving)
#define cyw43_wifi_pm(self, mode) ((self)->power_saving = (mode))

// There is no access point mode: its settings are dropped, and switching it on raises.
#define cyw43_wifi_ap_get_auth(self) CYW43_AUTH_WPA2_AES_PSK
#define cyw43_wifi_ap_get_ssid(self, len, ssid) (*(len) = 0, *(ssid) = (const uint8_t *)"")
#define cyw43_wifi_ap_get_stas(self, count, macs) (*(count) = 0, (void)(macs))
#define cyw43_wifi_ap_set_auth(self, security) ((void)(security))
#define cyw43_wifi_ap_set_channel(self, channel) ((void)(channel))
#define cyw43_wifi_ap_set_password(self, len, key) ((void)(key))
#define cyw43_wifi_ap_set_ssid(self, len, ssid) ((void)(ssid))
