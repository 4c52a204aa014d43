"""Logging, locks, threads, atomic files and random numbers."""
