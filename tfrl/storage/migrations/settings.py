"""What an old config file implies."""

from tfrl.storage.migrations import added_since as added_since
