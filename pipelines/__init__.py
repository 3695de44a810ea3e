"""The stages of `owod prepare`, as plain functions, and the thin Prefect flows around them."""
