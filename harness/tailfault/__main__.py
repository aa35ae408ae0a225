"""`python -m tailfault`, for where the `tailfault` script is not on the PATH."""

from tailfault.cli.app import main

main()
