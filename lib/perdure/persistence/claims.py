from perdure.persistence.watermark import OFFSETS_PREFIX as OFFSETS_PREFIX  # SHIM
