"""Names that mean something outside the library, and so keep their spelling."""

import functools
from importlib.resources import files

# The methods that MicroPython calls on a block device, a stream, a coroutine or a mapping.
CALLED_BY_FIRMWARE = frozenset(
    "readblocks writeblocks ioctl read readinto write close send throw keys".split()
)

# Stock firmware holds these in ROM, so they take no heap, and no app is likely to give
# one to an actor's attribute. On firmware that lacks one, it only takes heap.
FREE_NAMES = """
acosh asinh atanh atan2 copysign erfc expm1 fabs fmod frexp isfinite isinf ldexp lgamma
modf cosh sinh tanh addressof bytearray_at bytes_at uctypes framebuf fill_rect opt_level
qstr_info stack_use kbd_intr heappop heappush heapify heapq a2b_base64 b2a_base64
unhexlify getrandbits randrange ilistdir statvfs getcwd chdir rmdir ticks_cpu
time_pulse_us mktime calcsize pack_into rpartition rindex rsplit lstrip isalpha islower
isspace isupper splitlines isdisjoint issuperset issubset difference_update
intersection_update symmetric_difference symmetric_difference_update appendleft
cryptolib cmath BFINT8 BFINT16 BFINT32 BFUINT8 BFUINT16 BFUINT32 BF_LEN
BF_POS BIG_ENDIAN LITTLE_ENDIAN FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16
UINT32 UINT64 LONGLONG ULONG ULONGLONG USHORT GS2_HMSB GS4_HMSB GS8 MONO_HLSB MONO_HMSB
MONO_VLSB MVLSB RGB565 FrameBuffer FrameBuffer1 DeflateIO OrderedDict BytesIO VfsFat
EACCES EADDRINUSE EALREADY EBADF ECONNABORTED ECONNREFUSED ECONNRESET EHOSTUNREACH
EINPROGRESS EINVAL EISDIR ENOBUFS ENOTCONN EOPNOTSUPP EPERM
""".split()


@functools.cache
def manual_names() -> frozenset[str]:
    """Those that the manual shows. `make package` writes the list."""
    return _words("manual_names.txt")


@functools.cache
def firmware_names() -> frozenset[str]:
    """Those of MicroPython's own modules and types."""
    return _words("firmware_names.txt")


def _words(name: str) -> frozenset[str]:
    lines = (files(__package__) / name).read_text("utf-8").splitlines()
    return frozenset(w for line in lines if line[:1] != "#" for w in line.split())
