"""Exhausted memory or temporary storage, reported as one message instead of a traceback."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from mmloc_ros.core.errors import InputError

# PyTorch, the dynamic loader and `threading` have no exception type for a failed allocation.
_OUT_OF_MEMORY = re.compile(
    "allocate memory|not enough memory|out of memory|bad_alloc|failed to map segment"
    "|cannot map zero-fill pages|can't start new thread",
    re.IGNORECASE,
)
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def translate_resource_errors() -> Iterator[None]:
    """Raise `InputError` if the block runs out of memory or of temporary storage."""
    try:
        yield
    except MemoryError as error:
        raise _create_memory_error(error) from None
    except (RuntimeError, ImportError, OSError) as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise _create_memory_error(error) from None
        if _is_storage_error(error):
            raise _create_storage_error(f"cannot write: {error}") from None
        raise
    except InputError as error:
        # A reader that fails to write a temporary file names only the file that it reads.
        if _is_storage_error(error) and "TMPDIR" not in str(error):
            raise _create_storage_error(str(error)) from None
        raise


def _is_storage_error(error: BaseException | None) -> bool:
    """Whether `error` is a lack of disk space, or an `InputError` that reports one."""
    while isinstance(error, InputError):
        error = error.__context__
    if not isinstance(error, OSError):
        return False
    return error.errno in _NO_SPACE_ERRNOS or "No usable temporary directory" in str(error)


def _create_storage_error(message: str) -> InputError:
    directory = os.environ.get("TMPDIR", "/tmp")
    return InputError(
        f"{message}; check the free disk space, also in the temporary directory "
        f"{directory} (TMPDIR selects another)"
    )


def _create_memory_error(error: Exception) -> InputError:
    detail = str(error).partition("\n")[0] or type(error).__name__
    return InputError(f"out of memory ({detail}); free memory or raise the memory limit")
