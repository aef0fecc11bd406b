"""Options with which a new gcc compiles C that was written for an older one."""

from spack.package import Spec

_FLAGS = {
    # A header may define a variable.
    "%c=gcc@10:": "-fcommon",
    # Undeclared functions and mixed pointer types are warnings, and not errors.
    "%c=gcc@14:": "-fpermissive",
    # In C23, bool is a keyword and f() takes no arguments.
    "%c=gcc@15:": "-std=gnu17",
}


def lenient_c_flags(spec: Spec) -> list[str]:
    """Give these to Spack's compiler wrapper, so that they stay out of an MPI's own wrappers."""
    return [flag for compiler, flag in _FLAGS.items() if spec.satisfies(compiler)]
