"""`network` for a simulated board, after network_cyw43.c and esp32/network_wlan.c."""

_JOIN_MS = 3000


class Radio:
    """The module and its station in one. `router` is (ssid, password), or None."""

    STA_IF = 0

    def __init__(self, board):
        self._board = board
        self._is_esp32 = board.port == "esp32"
        statuses = (1000, 1001, 1010, 201, 202) if self._is_esp32 else (0, 1, 3, -2, -3)
        self.STAT_IDLE, self.STAT_CONNECTING, self.STAT_GOT_IP = statuses[:3]
        self.STAT_NO_AP_FOUND, self.STAT_WRONG_PASSWORD = statuses[3:]
        self.router = None
        self.broken = False
        # It says that it is connected and passes nothing, until this many rejoins.
        self.hung_for = 0
        self.starts = 0
        self.attempts_ms = []
        if not self._is_esp32:
            self.deinit = self.power_off
        self.power_off()

    def power_off(self):
        self.name, self.code, self.code_in_use = "default", "XX", None
        self._active = self._joined = False
        self._wanted = self._failure = None

    def WLAN(self, interface):
        return self

    def country(self, code):
        self.code = code

    def hostname(self, name):
        if len(name.encode()) > 32:
            raise ValueError
        self.name = name

    def active(self, on=None):
        if on is not None:
            self.starts += bool(on)
            self._active, self.code_in_use = on, self.code
        return self._active

    def connect(self, ssid, key=None):
        # An ESP32 refuses while it is still trying, which it does until told to stop.
        if self.broken or not self._active or (self._is_esp32 and self._wanted):
            raise OSError("Wifi Internal Error")
        self._wanted = ssid, key
        self.hung_for = max(self.hung_for - 1, 0)
        self.attempts_ms.append(self._board.uptime_ms)
        if not self._is_esp32:  # An ESP32 goes on showing the last failure.
            self._failure = None

    def disconnect(self):
        if self._is_esp32 and not self._active:
            raise OSError("Wifi Not Started")
        self._wanted, self._joined = None, False

    def status(self):
        if self._wanted and self._board.uptime_ms >= self.attempts_ms[-1] + _JOIN_MS:
            if self._wanted != self.router:
                found = self.router and self.router[0] == self._wanted[0]
                self._joined = False
                self._failure = (
                    self.STAT_WRONG_PASSWORD if found else self.STAT_NO_AP_FOUND
                )
            elif self._is_esp32 or not self._failure:  # A Pico W does not try again.
                self._joined, self._failure = True, None
        if self._joined:
            return self.STAT_GOT_IP
        return self._failure or (
            self.STAT_CONNECTING if self._wanted else self.STAT_IDLE
        )

    def isconnected(self):
        return self.status() == self.STAT_GOT_IP

    def ifconfig(self):
        address = "192.0.2.7" if self._joined else "0.0.0.0"
        return address, "255.255.255.0", "192.0.2.1", "192.0.2.1"
