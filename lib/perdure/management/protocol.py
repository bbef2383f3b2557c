"""The messages between a board and the laptop's tools; see docs/management-format.md.

A laptop must be able to update a board of any earlier release, so these only ever gain
new numbers and optional parts.
"""

VERSION = 1
MAX_MESSAGE_BYTES = 1280
# Of a file, the journal or the log, in one message.
MAX_PIECE_BYTES = 1024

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
RUNNING, ON_TRIAL, KEPT, IN_SAFE_MODE = 0, 1, 2, 3

# The cause in a refusal.
UNKNOWN_SESSION, WRONG_KEY, DAMAGED, OVERSIZE, REPLAYED, NO_HEAP = 0, 1, 2, 3, 4, 5

# What a request asks for.
STATUS, LIST, DIGEST, READ, FROZEN_MARK, LOG, CHECKSUMS, BLOCK = 0, 1, 2, 3, 4, 5, 6, 7
CLAIM, CLOSE, RESTART = 8, 9, 10
# These need the claim.
WRITE, DISCARD, SWITCH = 11, 12, 13

# Where new files wait, over USB as well. The second then takes the place of boot.py.
STAGING = "perdure-deploy.tmp"
FINISHER = "finisher"
# A secret that every board of an app is given, and that shows it to be one of them.
FLEET_SECRET_FILE = "perdure-fleet.secret"
