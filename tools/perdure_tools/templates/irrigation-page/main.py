"""Waters at set times of day, and has a web page."""

from machine import Pin

valve = Pin(15, Pin.OUT, value=0)  # shut, before anything that can fail

import perdure

system = perdure.boot()

import asyncio
import page
from garden import Garden


async def main() -> None:
    page.start(system, Garden(system, valve))
    await asyncio.sleep(0)  # The page listens before its address is printed.
    await system.run()


try:
    asyncio.run(main())
finally:
    valve.off()
