"""The audit page. It holds its data and searches it itself, so a static copy works too."""
