"""The costly stages. Each turns a table of inputs into a table of results, keyed by content."""
