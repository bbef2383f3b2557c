from perdure.remote.extension import RemoteExtension as RemoteExtension
from perdure.remote.extension import RemoteExtensionId as RemoteExtensionId
from perdure.remote.node import BlockListProvider as BlockListProvider
from perdure.remote.transport import RemoteError as RemoteError
from perdure.remote.transport import Transport as Transport
from perdure.remote.uart import UartTransport as UartTransport
from perdure.remote.udp import UdpTransport as UdpTransport
