"""`owod demo`: the whole job on generated scenes."""
