"""The real Home Assistant, with MQTT and its recorder, for `make test-home-assistant`.

`python -m dev.home_assistant` installs it into .venv.
"""

from dev.home_assistant.server import HomeAssistant

__all__ = ["HomeAssistant"]
