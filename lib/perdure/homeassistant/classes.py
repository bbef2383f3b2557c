"""Checks an entity's description against Home Assistant's device classes and units.

Home Assistant refuses a wrong one, and says so only in its own log. A test holds these
tables to its own. A board gives their heap back once the system runs.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.homeassistant.entity import Entity

# Of sensors and numbers: classes, and their units. An empty unit stands for none.
_QUANTITIES = (
    "absolute_humidity:g/m³|mg/m³",
    "apparent_power:mVA|VA|kVA",
    "aqi ph:",
    "area:mm²|cm²|m²|km²|in²|ft²|yd²|mi²|ac|ha",
    "atmospheric_pressure pressure:mPa|Pa|hPa|kPa|mbar|cbar|bar|atm|psi|mmHg|inHg|inH₂O",
    "battery humidity moisture:%",
    "blood_glucose_concentration:mg/dL|mmol/L",
    "carbon_dioxide:ppm",
    "carbon_monoxide:ppb|ppm|μg/m³|mg/m³",
    "conductivity:μS/cm|mS/cm|S/cm",
    "current:μA|mA|A",
    "data_rate:bit/s|kbit/s|Mbit/s|Gbit/s|B/s|kB/s|MB/s|GB/s|KiB/s|MiB/s|GiB/s",
    "data_size:bit|kbit|Mbit|Gbit|B|kB|MB|GB|TB|PB|EB|ZB|YB|KiB|MiB|GiB|TiB|PiB|EiB|ZiB|YiB",
    "distance:mm|cm|m|km|in|ft|yd|mi|nmi",
    "duration:μs|ms|s|min|h|d",
    "energy energy_storage:mWh|Wh|kWh|MWh|GWh|TWh|J|kJ|MJ|GJ|cal|kcal|Mcal|Gcal|thm",
    "energy_distance:Wh/km|kWh/100km|km/kWh|mi/kWh",
    "frequency:mHz|Hz|kHz|MHz|GHz",
    "gas:L|m³|ft³|CCF|MCF",
    "illuminance:lx",
    "irradiance:W/m²|BTU/(h⋅ft²)",
    "nitrogen_dioxide ozone:ppb|ppm|μg/m³",
    "nitrogen_monoxide sulphur_dioxide:ppb|μg/m³",
    "nitrous_oxide pm1 pm10 pm25 pm4:μg/m³",
    "power:mW|W|kW|MW|GW|TW",
    "power_factor:%|",
    "precipitation:mm|cm|in",
    "precipitation_intensity:mm/h|mm/d|in/h|in/d",
    "radon:Bq/m³|pCi/L",
    "reactive_energy:varh|kvarh",
    "reactive_power:mvar|var|kvar",
    "signal_strength:dB|dBm",
    "sound_pressure:dB|dBA",
    "speed:mm/s|m/s|m/min|km/h|in/s|ft/s|mph|kn|Beaufort|mm/h|mm/d|in/h|in/d",
    "temperature temperature_delta:°C|°F|K",
    "volatile_organic_compounds:μg/m³|mg/m³",
    "volatile_organic_compounds_parts:ppb|ppm",
    "voltage:μV|mV|V|kV|MV",
    "volume volume_storage:mL|L|m³|fl. oz.|gal|ft³|CCF|MCF",
    "volume_flow_rate:mL/s|L/s|L/min|L/h|m³/s|m³/min|m³/h|ft³/min|gal/min|gal/h|gal/d",
    "water:L|m³|gal|ft³|CCF|MCF",
    "weight:μg|mg|g|kg|oz|lb|st",
    "wind_direction:°",
    "wind_speed:mm/s|m/s|m/min|km/h|in/s|ft/s|mph|kn|Beaufort",
)
# Classes that have no unit, after their component.
_OTHERS = (
    "sensor:date|enum|timestamp|uptime",
    "binary_sensor:battery|battery_charging|carbon_monoxide|cold|connectivity|door|"
    "garage_door|gas|glass_break|heat|light|lock|moisture|motion|moving|occupancy|"
    "opening|plug|power|presence|problem|running|safety|smoke|sound|tamper|update|"
    "vibration|window",
    "switch:outlet|switch",
    "valve:gas|water",
    "button:identify|restart|update",
    "event:button|doorbell|motion",
)
# The state classes of a sensor's class, where that is not just "measurement".
_STATE_CLASSES = (
    "area data_size distance duration precipitation weight:"
    "measurement|total|total_increasing",
    "energy gas reactive_energy volume water:total|total_increasing",
    "monetary:total",
    "wind_direction:measurement_angle",
)
# Lets a sensor of times take milliseconds since 1970, besides ISO 8601.
_FROM_TIME_MS = (
    "{{ as_datetime(value | int // 1000) if value is is_number else value }}"
)


def check_description(entity: "Entity", config: "dict[str, Any]") -> None:
    """Raises `ValueError`. A sensor of numbers is given a state class, if it has none."""
    component, device_class = entity.component, config.get("dev_cla")
    unit, state_class = config.pop("unit_of_meas", None), config.pop("stat_cla", None)
    icon = config.get("ic", ":")
    if type(icon) is not str or ":" not in icon:
        raise ValueError(
            '%r takes an icon such as "mdi:water", not %r' % (entity, icon)
        )
    if "ent_cat" in config:
        categories = ["diagnostic"] + ["config"] * ("sensor" not in component)
        _require(entity, "category", config["ent_cat"], categories)
    if unit is not None:
        if type(unit) is not str or not unit.strip():
            raise ValueError("the unit of %r is text, not %r" % (entity, unit))
        # A keyboard has the micro sign, and Home Assistant the Greek letter.
        unit = config["unit_of_meas"] = unit.replace("\u00b5", "\u03bc")
    classes = _row(_OTHERS, component) or []
    units = _row(_QUANTITIES, device_class)
    is_quantity = component in ("sensor", "number") and device_class not in classes
    if is_quantity and units:
        _require(entity, "unit", unit or "", units)
    elif device_class is not None and not (is_quantity and device_class == "monetary"):
        if is_quantity:
            raise ValueError(
                "%r has the device_class %r, which Home Assistant does not know for a %s"
                % (entity, device_class, component)
            )
        _require(entity, "device_class", device_class, classes)
        if unit or state_class:
            raise ValueError("%r is no number, so has no unit or state_class" % entity)
    if component == "sensor":
        _describe_sensor(entity, config, state_class)


def _describe_sensor(
    sensor: "Any", config: "dict[str, Any]", state_class: "str | None"
) -> None:
    device_class = config.get("dev_cla")
    # Until it restarts, Home Assistant keeps an earlier template that none replaces.
    config["value_template"] = "{{value}}"
    if device_class in ("timestamp", "uptime"):
        sensor.moment, config["value_template"] = "time", _FROM_TIME_MS
    elif device_class == "date":
        sensor.moment = "date"
    is_counter = sensor.source is not None and sensor.source.kind == "counter"
    if sensor.moment or device_class == "enum":
        return
    if not (device_class or state_class or is_counter or "unit_of_meas" in config):
        return  # It may show text.
    # Home Assistant keeps statistics only of a sensor that has a state class.
    allowed = _row(_STATE_CLASSES, device_class or "area") or ["measurement"]
    if state_class is None:
        # Not "total_increasing", which takes a corrected total for a new meter.
        state_class = "total" if is_counter and "total" in allowed else allowed[0]
    _require(sensor, "state_class", state_class, allowed)
    config["stat_cla"], sensor.is_numeric = state_class, True


def _row(table: "tuple[str, ...]", name: object) -> "list[str] | None":
    for row in table:
        names, values = row.split(":")
        if name in names.split():
            return values.split("|")
    return None


def _require(entity: "Entity", what: str, given: object, allowed: "list[str]") -> None:
    if given not in allowed:
        choices = ", ".join(each or "None" for each in allowed) or "None"
        raise ValueError(
            "%r cannot have the %s %r. It can have: %s"
            % (entity, what, given or None, choices)
        )
