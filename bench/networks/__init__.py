"""The networks in PyTorch. The order in which they make layers decides their seeded weights."""
