"""Extensions: one shared object of each kind per system."""

from perdure.future import T

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Generic

    from perdure.actor.system import ActorSystem
else:
    from perdure.future import Generic

_BEING_CREATED = None


class Extension:
    """A base for what an `ExtensionId` creates. Any other object will do too."""


class ExtensionId(Generic[T]):
    """Creates an extension. Ids of the same class name the same extension."""

    def create_extension(self, system: "ActorSystem") -> "T":
        raise NotImplementedError

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(lambda cls, item: cls)


def register(system: "ActorSystem", extension_id: "ExtensionId[T]") -> "T":
    kind = type(extension_id)
    if isinstance(extension_id, type) or not hasattr(kind, "create_extension"):
        raise TypeError("%r is not an instance of an ExtensionId" % (extension_id,))
    extensions = system._extensions
    if kind not in extensions:
        extensions[kind] = _BEING_CREATED
        try:
            extensions[kind] = extension_id.create_extension(system)
        finally:
            if extensions[kind] is _BEING_CREATED:
                del extensions[kind]
    extension: T | None = extensions.get(kind)
    if extension is None:
        raise RuntimeError("%s needs itself, or created nothing" % kind.__name__)
    return extension
