"""An algorithm with its experience and exploration. Updates are compiled here."""
