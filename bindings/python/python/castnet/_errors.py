"""The exceptions. A file that cannot be opened is an `OSError`, as elsewhere."""


class Error(Exception):
    """Any of castnet's exceptions."""


class CompileError(Error):
    """The model cannot be compiled with these options."""


class StreamError(Error):
    """The data is not a stream, or is a damaged one."""


class ProcessorError(Error):
    """This processor cannot run the code."""


class InputError(Error, ValueError):
    """An input is missing, unknown, or of the wrong shape, or a size is out of range."""


class InputTypeError(InputError, TypeError):
    """An input has the wrong element type."""


class RunError(Error):
    """The run stopped, for instance at an index that is out of range."""


class StateFullError(RunError):
    """State that grows has no room for the run. It is as it was."""


class BoundError(RunError):
    """A length that the data decides needs more than its room."""


class MisfitError(RunError):
    """The code cannot take these sizes or values together."""


class WorkspaceError(RunError):
    """There is not enough memory for a workspace."""
