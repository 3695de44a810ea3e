"""Detectors, their training and their scores. Reads the catalog; loads no text model."""
