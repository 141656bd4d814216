"""The scan of every row, behind a float32 or 8-bit filter."""
