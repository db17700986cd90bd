"""One thin module per host. Adapters translate, and nothing more."""
