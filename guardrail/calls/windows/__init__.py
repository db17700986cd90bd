"""Reads cmd, and the Windows programs that start other code or work on files. It is imported when first needed."""
