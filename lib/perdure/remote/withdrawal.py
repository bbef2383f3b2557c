from perdure.remote.extension import RemoteExtension  # SHIM

withdraw_message = RemoteExtension.withdraw  # SHIM
