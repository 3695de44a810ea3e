"""What the other packages agree on: tables, settings, task splits and errors."""
