"""Reaches running boards through the app's MQTT broker or NATS server; see docs/updates.md."""
