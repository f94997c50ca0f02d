"""The command line. Each command imports what it needs, so that --help stays quick."""

COMMANDS = ("summary", "export")  # anything else starts a campaign
