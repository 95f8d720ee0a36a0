"""The RepPoints head: network, converters, assigners, criterion and post-processing."""
