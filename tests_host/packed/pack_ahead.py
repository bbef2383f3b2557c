"""Fills the packer's cache for these tests. `make ahead` runs it."""

from test_behaviour_when_packed import ACROSS_THE_LAYERS, app_of, packed_for

for name in ACROSS_THE_LAYERS:
    packed_for(app_of(name))
