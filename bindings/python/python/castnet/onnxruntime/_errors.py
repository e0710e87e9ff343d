"""ONNX Runtime's exceptions. Each is also a `castnet.Error`."""

from castnet._errors import Error, InputError


class Fail(Error):
    """The model cannot be compiled for these inputs, or its run stopped."""


class InvalidArgument(InputError):
    """An input, the name of an output or an option is wrong."""


class NoSuchFile(Error, FileNotFoundError):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class NotImplemented(Error):
    """The model or a setting asks for what castnet lacks."""


class InvalidGraph(Error):
    """Never raised. Programs name it where they catch errors."""


class RuntimeException(Error):
    """Never raised. Programs name it where they catch errors."""


class EPFail(Error):
    """Never raised. Programs name it where they catch errors."""
