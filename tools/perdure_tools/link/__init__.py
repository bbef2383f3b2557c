"""Finds a board and talks to it through mpremote. The board needs no Perdure."""
