"""The commands: their flags, the terminal, exit statuses, and changes to the process."""
