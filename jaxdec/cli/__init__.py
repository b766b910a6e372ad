"""The command line. Its Python names are private."""
