"""Making captions for photos that have none: BLIP, or tags from CLIP."""
