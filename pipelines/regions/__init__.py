"""Caching what PASS, FOMO and the baselines read: regions and exemplar embeddings."""
