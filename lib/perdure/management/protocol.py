"""The messages between a board and the laptop's tools; see docs/management-format.md.

A laptop must be able to update a board of any earlier release, so these only ever gain
new numbers and optional parts.
"""

VERSION = 1
MAX_MESSAGE_BYTES = 1280
# Of a file, the journal or the log, in one message.
MAX_PIECE_BYTES = 1024
# The start of a journal block's SHA-256. A CRC would miss changes: that of a record which
# ends in its own CRC is the same whatever the record holds.
CHECKSUM_BYTES = 6

# Of the RSA key.
KEY_BYTES = 256
EXPONENT = 65537

# A message's first byte. These four go to a board.
KNOCK = b"K"
OPEN = b"O"
ENTER_SAFE_MODE = b"S"
REQUEST = b"R"
# These come from it.
HELLO = b"H"
WELCOME = b"W"
ANSWER = b"A"
REFUSAL = b"N"

# In all but a knock and a hello, the session's id follows, and ends here.
SESSION_END = 17
# In a signed message, the board's challenge comes next, and then the signature.
CHALLENGE_END = 33
# In a request and its answer, their number comes next.
NUMBER_END = 21
SIGNED_PREFIX = b"perdure management 1:"
KEYRING_PURPOSE = "management"

# The state in a hello. The third says that this boot was a trial, which has passed.
RUNNING = 0
ON_TRIAL = 1
KEPT = 2
IN_SAFE_MODE = 3
WAKE_FAILED = 4

# The cause in a refusal.
UNKNOWN_SESSION = 0
WRONG_KEY = 1
DAMAGED = 2
OVERSIZE = 3
REPLAYED = 4
NO_HEAP = 5

# What a request asks for.
STATUS = 0
LIST = 1
DIGEST = 2
READ = 3
FROZEN_MARK = 4
LOG = 5
CHECKSUMS = 6
BLOCK = 7
CLAIM = 8
CLOSE = 9
RESTART = 10
# These need the claim.
WRITE = 11
DISCARD = 12
SWITCH = 13
PLACE_MAP = 14

# Where new files wait, over USB as well. The second then takes the place of boot.py.
STAGING = "perdure-deploy.tmp"
FINISHER = "finisher"
# The map for tracebacks may follow an update, as nothing on the board reads it.
STAGED_MAP = "map"
# A secret that every board of an app is given, and that shows it to be one of them.
FLEET_SECRET_FILE = "perdure-fleet.secret"
