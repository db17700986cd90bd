"""The result gate: did this call fail?"""
