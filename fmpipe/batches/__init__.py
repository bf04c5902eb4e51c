"""Encoded events in flat memory-mapped arrays, and the batches gathered from them."""
