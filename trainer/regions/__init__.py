"""Class-agnostic regions with embeddings in a text model's space, from two backends."""
