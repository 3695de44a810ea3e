"""Finding where novel nouns are, from captions, cached features and known boxes."""
