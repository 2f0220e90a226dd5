"""What a backward pass keeps: choosing residuals, storing them, and summing cotangents.

Of `ad.transforms` it imports only the shared modules at the top.
"""
