"""Transport events, and streaming readers for the files that hold them."""
