"""Parquet: reading a file, and writing one, or a folder that reads as one dataset."""
