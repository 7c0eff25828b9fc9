"""The command line: flags in, one call out. The only place that prints errors and exits."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from fusion_jax.cli.flags import parse
from fusion_jax.errors import UserError
from fusion_jax.files import cache_folder


def main(argv: Sequence[str] | None = None) -> None:
    try:
        flags = parse(list(sys.argv[1:] if argv is None else argv))
        _show_progress(quiet=flags.quiet)
        _cache_compilations()
        flags.run(flags)
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        _fail("Out of memory: lower train.batch_size, or the model's widths.")
    except KeyboardInterrupt:
        _fail("Stopped. Training and comparing resume with the same command.", status=130)


def _fail(message: str, status: int = 1) -> NoReturn:
    print("error:", " ".join(message.split("\n")), file=sys.stderr)
    sys.exit(status)


def _show_progress(quiet: bool) -> None:
    from absl import logging as library_logging

    # Orbax reports each save through absl.
    library_logging.set_verbosity(library_logging.ERROR)
    # It would repeat a damaged checkpoint's fault for each array.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logger = logging.getLogger("fusion_jax")
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False


def _cache_compilations() -> None:
    """Keep compiled code between commands, unless the user has set up a cache of their own."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
