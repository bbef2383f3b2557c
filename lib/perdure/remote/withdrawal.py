"""Takes back a message that waits for a peer. Only the cluster does."""

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.remote.extension import RemoteExtension
    from perdure.remote.link import Link


def withdraw_message(
    remote: "RemoteExtension", address: str, name: str, is_it: "Callable[[Any], object]"
) -> bool:
    """Remove the first such message for the endpoint `name` that has not set out."""
    link, key = remote._links.get(address), b"$" + name.encode()
    if link is None:
        return False
    for index in range(1 if link.offset >= 0 else 0, len(link.queue)):
        batch, end = link.queue[index], 0
        while end < len(batch):
            start = end
            _, key_size, origin_size, size = struct.unpack_from(">BBBH", batch, end)
            end += 5 + key_size + origin_size + size
            if batch[start + 5 : start + 5 + key_size] == key:
                if is_it(remote._decode(bytes(batch[end - size : end]), None)):
                    _cut(link, index, start, end)
                    return True
    return False


def _cut(link: "Link", index: int, start: int, end: int) -> None:
    queue = link.queue
    rest = queue[index][:start] + queue[index][end:]
    link.queue = queue[:index] + ((rest,) if rest else ()) + queue[index + 1 :]
    link.queued -= end - start
    link.node._room += end - start
