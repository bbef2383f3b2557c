from perdure.persistence.protocol import Confirmed as Confirmed  # SHIM
from perdure.persistence.protocol import Forwarded as Forwarded  # SHIM
