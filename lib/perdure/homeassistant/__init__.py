"""A device that Home Assistant finds over MQTT; see docs/home-assistant.md."""

# In this order, since imports that nest deeply overflow a board's stack.
import perdure.homeassistant.entity  # noqa: F401
from perdure.homeassistant.controls import Button as Button
from perdure.homeassistant.controls import Command as Command
from perdure.homeassistant.controls import Control as Control
from perdure.homeassistant.device import Device as Device
from perdure.homeassistant.events import Event as Event
from perdure.homeassistant.sensors import Sensor as Sensor
