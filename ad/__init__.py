"""jitgrad"""
