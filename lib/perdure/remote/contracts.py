from perdure.remote.transport import RemoteError as RemoteError  # SHIM
