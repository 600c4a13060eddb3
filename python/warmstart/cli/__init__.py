"""The commands of `python -m warmstart`, with the flags, errors, JSON and exit statuses of the Node command."""
