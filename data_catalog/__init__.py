"""Reading datasets, and storing and querying catalogs. No torch."""
