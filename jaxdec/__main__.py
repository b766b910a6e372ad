"""`python -m jaxdec`."""

from jaxdec.cli.commands import main

main()
