"""The done gate: is the task finished?"""
