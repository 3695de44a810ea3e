"""Finding the nouns of a caption, and deciding which of them are novel."""
