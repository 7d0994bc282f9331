"""From files to faces."""
