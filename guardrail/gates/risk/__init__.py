"""The risk gate: what would this call do?"""
