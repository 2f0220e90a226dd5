"""The public transforms, one to a module.

They may import `ad.driver` and every stage of the compiler.
"""
