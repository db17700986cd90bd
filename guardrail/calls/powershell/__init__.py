"""Reads PowerShell into parts. It is imported when a call first needs it."""
