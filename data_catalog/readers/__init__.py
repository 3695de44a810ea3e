"""One reader per file layout. Each gives a `Dataset`, and none opens a photo."""
