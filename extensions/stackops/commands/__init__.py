"""One module for each subcommand: parse the options, call the package, and print.

A subcommand's module has a docstring (its description), `EXAMPLE`, `add_arguments(parser)` and
`run(args)`, which returns the exit status. No subcommand imports another.
"""

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141
